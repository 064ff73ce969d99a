import { Conversation } from "@page/conversation.js";
import { useEffect, useReducer } from "react";

// Kept outside React, so that an answer goes on arriving while its component is unmounted.
const conversations = new Map<string, Conversation>();

/** A conversation on plain frames. The component renders again, once a paint, as frames arrive. */
export function useAgentStream(name: string, url: string, login: Record<string, string>) {
  if (!conversations.has(name)) conversations.set(name, new Conversation(name, url, login));
  const conversation = conversations.get(name)!;
  const [, render] = useReducer((renders: number) => renders + 1, 0);

  useEffect(() => {
    let frame = 0;
    conversation.onChange = () => {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        render();
      });
    };
    render(); // frames may have come since the first render
    return () => {
      conversation.onChange = () => {};
      cancelAnimationFrame(frame);
    };
  }, [conversation]);

  return {
    turns: conversation.turns,
    busy: conversation.busy,
    ask: (question: string) => conversation.ask(question),
    decide: (approved: boolean) => conversation.decide(approved),
    retry: () => conversation.retry(),
    stop: () => conversation.stop(),
  };
}
