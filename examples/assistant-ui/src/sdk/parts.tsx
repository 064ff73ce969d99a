// A component for each part of an answer: text, and the agent's `data-*` parts by name.

import { useAISDKChat } from "@assistant-ui/ai-sdk";
import { type DataMessagePartProps, type MessagePrimitive, useAuiState } from "@assistant-ui/react";
import { statsLine } from "@page/wording.js";
import { Approval, Buttons, Code, Exit } from "../cards";
import { Step } from "../frames/Step";
import { TOOLS } from "./tools";

const useCanReply = () => useAuiState((state) => state.message.isLast && !state.thread.isRunning);

function Component({ data }: DataMessagePartProps) {
  const [chat, enabled] = [useAISDKChat()!, useCanReply()];
  if (data.component !== "buttons") return null;
  return (
    <Buttons
      buttons={data.props.buttons}
      enabled={enabled}
      onAsk={(text) => chat.sendMessage({ text })}
    />
  );
}

function Interrupt({ data }: DataMessagePartProps) {
  const chat = useAISDKChat()!;
  const decide = (resume: boolean) =>
    chat.sendMessage({ text: resume ? "Approve" : "Decline" }, { body: { resume } });
  return <Approval value={data.value} enabled={useCanReply()} onDecide={decide} />;
}

export const PARTS: MessagePrimitive.Parts.Props["components"] = {
  Empty: () => null,
  Text: ({ text, status }) => (
    <div className={status.type === "running" ? "text growing" : "text"}>
      <div>{text}</div>
    </div>
  ),
  tools: TOOLS,
  data: {
    by_name: {
      thought: ({ data }) => <Step step={{ content: data.content }} status="done" />,
      code: ({ data }) => <Code code={data.code} />,
      exit: ({ data }) => <Exit name={data.name} output={data.output} />,
      stats: ({ data }) => <p className="stats">{statsLine(data)}</p>,
      component: Component,
      interrupt: Interrupt,
    },
  },
};
