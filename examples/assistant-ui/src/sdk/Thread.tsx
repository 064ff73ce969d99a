import { useAISDKChat } from "@assistant-ui/ai-sdk";
import {
  ActionBarPrimitive as Actions,
  BranchPickerPrimitive as Branch,
  ComposerPrimitive as Composer,
  MessagePrimitive as Message,
  ThreadPrimitive,
  useAuiState,
} from "@assistant-ui/react";
import type { Agent } from "../App";
import { Suggestions, Welcome } from "../cards";
import { PARTS } from "./parts";

export function Thread({ agent }: { agent: Agent }) {
  const chat = useAISDKChat()!;
  const busy = useAuiState((state) => state.thread.isRunning);
  const unanswered = !busy && chat.messages.at(-1)?.role === "user";
  const problem = chat.error?.message ?? (unanswered ? "This question has no answer yet." : "");

  return (
    <ThreadPrimitive.Root className="panel">
      <ThreadPrimitive.Viewport className="scroller">
        <div className="turns messages">
          {!chat.messages.length && <Welcome agent={agent} />}
          <ThreadPrimitive.Messages>
            {({ message }) => {
              if (message.composer.isEditing) return <Editor />;
              return message.role === "user" ? <Question /> : <Answer />;
            }}
          </ThreadPrimitive.Messages>
          {problem && (
            <p className="notice problem" role="alert">
              <span>{problem}</span>
              <button onClick={() => chat.regenerate()}>Retry</button>
            </p>
          )}
        </div>
      </ThreadPrimitive.Viewport>
      <footer className="dock">
        <Suggestions agent={agent} busy={busy} onAsk={(text) => chat.sendMessage({ text })} />
        <Composer.Root className="composer">
          <Composer.Input aria-label="Your question" placeholder="Ask a question" />
          {busy ? (
            <Composer.Cancel className="stop">Stop</Composer.Cancel>
          ) : (
            <Composer.Send className="primary">Send</Composer.Send>
          )}
        </Composer.Root>
      </footer>
    </ThreadPrimitive.Root>
  );
}

function Question() {
  return (
    <Message.Root className="turn asked">
      <div className="question">
        <Message.Parts />
      </div>
      <Actions.Root className="actions">
        <Branches />
        <Actions.Edit>Edit</Actions.Edit>
      </Actions.Root>
    </Message.Root>
  );
}

function Editor() {
  return (
    <Composer.Root className="composer">
      <Composer.Input aria-label="Edit your question" autoFocus />
      <Composer.Cancel>Cancel</Composer.Cancel>
      <Composer.Send className="primary">Resend</Composer.Send>
    </Composer.Root>
  );
}

function Answer() {
  const status = useAuiState((state) => state.message.status);
  const marked = useAuiState((state) => Boolean(state.message.metadata.custom.incomplete));
  return (
    <Message.Root className="turn" data-status={status?.type}>
      <div className="parts">
        <Message.Parts components={PARTS} unstable_showEmptyOnNonTextEnd={false} />
      </div>
      <Actions.Root className="actions" hideWhenRunning>
        {(marked || status?.type === "incomplete") && <span>Incomplete.</span>}
        <Actions.Reload>Regenerate</Actions.Reload>
        <Branches />
      </Actions.Root>
    </Message.Root>
  );
}

function Branches() {
  return (
    <Branch.Root className="branches" hideWhenSingleBranch>
      <Branch.Previous aria-label="Previous version">‹</Branch.Previous>
      <Branch.Number /> / <Branch.Count />
      <Branch.Next aria-label="Next version">›</Branch.Next>
    </Branch.Root>
  );
}
