// Drives the class behind useChat. Reads {headers, chats: [{api, steps}]} from stdin, and prints
// what each step left on the screen.
import { json } from "node:stream/consumers";
import { AbstractChat, DefaultChatTransport } from "ai";

class Chat extends AbstractChat {}

async function converse({ api, steps }, headers) {
  let finishReason;
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => state.messages.push(message),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = message),
    snapshot: (thing) => structuredClone(thing),
  };
  const chat = new Chat({
    state,
    transport: new DefaultChatTransport({ api, headers }),
    onFinish: (event) => (finishReason = event.finishReason),
  });
  const results = [];
  for (const { text, body } of steps) {
    await (text ? chat.sendMessage({ text }, { body }) : chat.regenerate());
    const { id, parts } = chat.lastMessage;
    results.push(structuredClone({ id, parts, finishReason, error: chat.error?.message ?? null }));
  }
  return results;
}

const { headers, chats } = await json(process.stdin);
console.log(JSON.stringify(await Promise.all(chats.map((chat) => converse(chat, headers)))));
