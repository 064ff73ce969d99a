"""`relay demo`: an agent, the relay and a chat page, on loopback and with throwaway keys."""
