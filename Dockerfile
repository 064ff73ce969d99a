# The relay, and the mock agent for trying it. For the LangGraph agents too:
#     docker build --build-arg EXTRAS=agent,redis,otel -t relay .

FROM python:3.13-slim AS build
ARG EXTRAS=redis,otel
WORKDIR /src
COPY . .
RUN python -m venv /opt/relay && /opt/relay/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group relay && install -d -o relay -g relay /etc/relay
COPY --from=build /opt/relay /opt/relay
ENV PATH=/opt/relay/bin:$PATH
ENV RELAY_SERVER__LISTEN=0.0.0.0:8080
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# Mount relay.toml and its key here.
WORKDIR /etc/relay
EXPOSE 8080
CMD ["relay", "serve"]
