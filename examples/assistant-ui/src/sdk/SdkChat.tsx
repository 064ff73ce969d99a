import { useChat } from "@ai-sdk/react";
import { useAISDKRuntime } from "@assistant-ui/ai-sdk";
import { AssistantRuntimeProvider } from "@assistant-ui/react";
import type { ChatProps } from "../App";
import { createRelayChat } from "./relayChat";
import { Thread } from "./Thread";

// Kept outside React, so that an answer goes on arriving while its component is unmounted.
const chats = new Map<string, ReturnType<typeof createRelayChat>>();

export function SdkChat({ name, agent, login }: ChatProps) {
  if (!chats.has(name)) chats.set(name, createRelayChat(`sdk/${name}`, `/bff/${agent}/sdk`, login));
  const { chat, stop, shouldResume } = chats.get(name)!;
  const helpers = useChat({ chat, resume: shouldResume(), throttle: 30 });
  const runtime = useAISDKRuntime({ ...helpers, stop }, { cancelPendingToolCallsOnSend: false });

  return (
    <AssistantRuntimeProvider runtime={runtime}>
      <Thread agent={agent} />
    </AssistantRuntimeProvider>
  );
}
