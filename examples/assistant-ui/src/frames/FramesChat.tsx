// The same chat with no library: plain frames, one hook and a few components.

import { sendsMessage } from "@page/dom.js";
import type { Turn } from "@page/turn.js";
import { canRetry, notice, statsLine } from "@page/wording.js";
import { useState } from "react";
import type { ChatProps } from "../App";
import { Approval, Buttons, Code, Exit, Suggestions, Welcome } from "../cards";
import { Step } from "./Step";
import { useAgentStream } from "./useAgentStream";

type Stream = ReturnType<typeof useAgentStream>;

export function FramesChat({ name, agent, login }: ChatProps) {
  const stream = useAgentStream(`frames/${name}`, `/bff/${agent}/stream`, login);
  const [draft, setDraft] = useState("");
  const send = () => {
    if (stream.busy || !draft.trim()) return;
    stream.ask(draft.trim());
    setDraft("");
  };

  return (
    <>
      <div className="scroller following">
        <div className="turns">
          {!stream.turns.length && <Welcome agent={agent} />}
          {stream.turns.map((turn, index) => (
            <TurnView key={index} turn={turn} stream={stream} />
          ))}
        </div>
      </div>
      <footer className="dock">
        <Suggestions agent={agent} busy={stream.busy} onAsk={stream.ask} />
        <div className="composer">
          <textarea
            rows={1}
            aria-label="Your question"
            placeholder="Ask a question"
            value={draft}
            onChange={(event) => setDraft(event.target.value)}
            onKeyDown={(event) => {
              if (!sendsMessage(event.nativeEvent)) return;
              event.preventDefault();
              send();
            }}
          />
          <button
            className={stream.busy ? "stop" : "primary"}
            onClick={stream.busy ? stream.stop : send}
          >
            {stream.busy ? "Stop" : "Send"}
          </button>
        </div>
      </footer>
    </>
  );
}

function TurnView({ turn, stream }: { turn: Turn; stream: Stream }) {
  const isLast = turn === stream.turns.at(-1);
  const enabled = isLast && !stream.busy;
  return (
    <article className="turn" data-status={turn.status} aria-busy={turn.status === "running"}>
      <h2 className="question">{turn.question}</h2>
      <div className="parts">
        {Object.entries(turn.parts).map(([key, part]) => {
          switch (part.kind) {
            case "step":
              return <Step key={key} step={part} status={turn.status} />;
            case "text":
              return (
                <div key={key} className={turn.status === "running" ? "text growing" : "text"}>
                  <div>{part.text}</div>
                </div>
              );
            case "code":
              return <Code key={key} code={part.code} />;
            case "buttons":
              return (
                <Buttons key={key} buttons={part.buttons} enabled={enabled} onAsk={stream.ask} />
              );
            case "interrupt":
              return (
                <Approval key={key} value={part.value} enabled={enabled} onDecide={stream.decide} />
              );
            case "exit":
              return <Exit key={key} name={part.name} output={part.output} />;
          }
        })}
      </div>
      <p className="notice" role="status">
        <span>{notice(turn)}</span>
        {isLast && canRetry(turn) && <button onClick={stream.retry}>Retry</button>}
      </p>
      <p className="stats">{statsLine(turn.stats)}</p>
    </article>
  );
}
