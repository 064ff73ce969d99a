import { signIn } from "@page/sign-in.js";
import "@page/style.css";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import "./style.css";

const { logins } = await signIn();

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <App logins={logins} />
  </StrictMode>,
);
