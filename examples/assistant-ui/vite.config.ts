import { fileURLToPath } from "node:url";
import react from "@vitejs/plugin-react";
import { defineConfig, type ProxyOptions } from "vite";

// The chat page's stream reader and styles. In your own project, copy the files that you use.
const page = fileURLToPath(new URL("../../upstream_agent/clients/static", import.meta.url));

const relay: ProxyOptions = {
  target: process.env.RELAY_URL ?? "http://127.0.0.1:8080",
  configure(proxy) {
    proxy.on("proxyRes", (upstream, _request, response) => {
      // Left alone, the proxy holds the headers until the first frame, and hides a cut stream.
      setImmediate(() => response.flushHeaders());
      upstream.on("close", () => upstream.complete || setImmediate(() => response.socket?.end()));
    });
  },
};

export default defineConfig({
  plugins: [react()],
  resolve: { alias: { "@page": page } },
  build: { chunkSizeWarningLimit: 1000 },
  server: {
    fs: { allow: [".", page] },
    proxy: { "/bff/": relay, "/_relay/": relay, "/demo/": relay },
  },
});
