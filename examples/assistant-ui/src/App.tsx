import { load, save } from "@page/conversation.js";
import icon from "@page/icon.svg";
import { AGENTS } from "@page/wording.js";
import { useState } from "react";
import { FramesChat } from "./frames/FramesChat";
import { SdkChat } from "./sdk/SdkChat";

export type Agent = keyof typeof AGENTS;
type Login = Record<string, string>;
/** `name` tells the conversations apart; `login` is the headers that say who is asking. */
export type ChatProps = { name: string; agent: Agent; login: Login };

const TABS = { sdk: "assistant-ui", frames: "By hand" };

export function App({ logins }: { logins: Record<string, Login> }) {
  const tenants = Object.keys(logins);
  const [choice, setChoice] = useState<Record<"tab" | "agent" | "tenant", string>>(() => ({
    tab: "sdk",
    agent: "chat",
    tenant: tenants[0],
    ...load("choice"),
  }));
  const choose = (change: Partial<typeof choice>) => {
    save("choice", { ...choice, ...change });
    setChoice({ ...choice, ...change });
  };
  const radios = (field: "agent" | "tenant", options: [string, string][]) => (
    <fieldset className="switch" aria-label={field} hidden={!options.length}>
      {options.map(([value, label]) => (
        <label key={value}>
          <input
            type="radio"
            name={field}
            checked={choice[field] === value}
            onChange={() => choose({ [field]: value })}
          />
          {label}
        </label>
      ))}
    </fieldset>
  );
  const name = `${choice.tenant}/${choice.agent}`;
  const chat = { name, agent: choice.agent as Agent, login: logins[choice.tenant] ?? {} };

  return (
    <>
      <header className="bar">
        <h1>
          <img src={icon} alt="" width={24} height={24} />
          relay
        </h1>
        {radios(
          "agent",
          Object.entries(AGENTS).map(([agent, { title }]) => [agent, title]),
        )}
        <span className="user" />
        {radios(
          "tenant",
          tenants.map((tenant) => [tenant, tenant]),
        )}
      </header>
      <div className="tabs" role="tablist">
        {Object.entries(TABS).map(([tab, label]) => (
          <button
            key={tab}
            role="tab"
            aria-selected={choice.tab === tab}
            onClick={() => choose({ tab })}
          >
            {label}
          </button>
        ))}
      </div>
      <main role="tabpanel" aria-label={TABS.sdk} className="panel" hidden={choice.tab !== "sdk"}>
        <SdkChat key={name} {...chat} />
      </main>
      <main
        role="tabpanel"
        aria-label={TABS.frames}
        className="panel"
        hidden={choice.tab === "sdk"}
      >
        <FramesChat key={name} {...chat} />
      </main>
    </>
  );
}
