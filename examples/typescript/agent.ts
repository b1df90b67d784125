import { Ask, serve, type Turn } from "fondaco";

async function* order(text: string, turn: Turn<string>): AsyncGenerator<string> {
  if (turn.saved === undefined) {
    turn.save(text);
    throw new Ask("Small or large?");
  }
  for (const word of `One ${text} ${turn.saved}, coming up.`.split(" ")) {
    yield `${word} `;
  }
}

serve({ order });
