from upstream_agent.cli import main

main()
