// What both tabs show in the same way.

import { AGENTS, facts, heading, show } from "@page/wording.js";
import { Fragment } from "react";
import type { Agent } from "./App";

type Fields = Record<string, unknown>;

export function Facts({ of }: { of: unknown }) {
  return (
    <dl>
      {facts(of).map(([name, value]) => (
        <Fragment key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

export function Code({ code }: { code?: string }) {
  return (
    <figure className="code">
      <figcaption>{code === undefined ? "Writing Python…" : "Python"}</figcaption>
      <pre tabIndex={0}>{code}</pre>
    </figure>
  );
}

export function Exit({ name, output }: { name: string; output: Fields }) {
  return (
    <section className="card exit" data-name={name} hidden={name === "listen"}>
      <h3>{heading(name)}</h3>
      <Facts of={output} />
    </section>
  );
}

export function Buttons(props: {
  buttons: { label: string; value: string }[];
  enabled: boolean;
  onAsk: (question: string) => void;
}) {
  return (
    <fieldset className="choices" disabled={!props.enabled}>
      {props.buttons.map(({ label, value }, index) => (
        <button key={index} onClick={() => props.onAsk(value)}>
          {label}
        </button>
      ))}
    </fieldset>
  );
}

export function Approval(props: {
  value: Fields;
  enabled: boolean;
  onDecide: (approved: boolean) => void;
}) {
  return (
    <section className="card approval">
      <h3>{show(props.value?.question ?? props.value)}</h3>
      <Facts of={props.value?.args} />
      <fieldset className="choices" disabled={!props.enabled}>
        <button className="primary" onClick={() => props.onDecide(true)}>
          Approve
        </button>
        <button onClick={() => props.onDecide(false)}>Decline</button>
      </fieldset>
    </section>
  );
}

export function Welcome({ agent }: { agent: Agent }) {
  return (
    <section className="welcome">
      <h2>{AGENTS[agent].title}</h2>
      <p>{AGENTS[agent].about}</p>
    </section>
  );
}

export function Suggestions(props: {
  agent: Agent;
  busy: boolean;
  onAsk: (question: string) => void;
}) {
  return (
    <fieldset className="suggestions" aria-label="Suggested questions" disabled={props.busy}>
      {AGENTS[props.agent].questions.map((question) => (
        <button key={question} onClick={() => props.onAsk(question)}>
          {question}
        </button>
      ))}
    </fieldset>
  );
}
