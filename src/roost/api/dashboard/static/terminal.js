// Output as a terminal would leave it: a progress bar that redraws itself is one line.

// A control sequence, a title or link, a character that moves the cursor, or plain text.
const TOKEN = /\x1b\[([\d;?]*)([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)?|[\r\n\b]|([^\r\n\b\x1b]+)/g;

/** Chunks of {stream, text} as runs of whole lines. A line belongs to the stream that wrote last. */
export function terminalLines(chunks) {
  const lines = [{ text: "" }];
  let [row, column] = [0, 0];
  for (const { stream, text } of chunks) {
    for (const [token, number, command, plain] of text.matchAll(TOKEN)) {
      const line = lines[row];
      if (plain) {
        line.text = line.text.slice(0, column).padEnd(column) + plain + line.text.slice(column + plain.length);
        [line.stream, column] = [stream, column + plain.length];
      } else if (token === "\n") {
        [row, column] = [row + 1, 0];
        lines[row] ??= { text: "" };
      } else if (token === "\r" || command === "G") column = 0;
      else if (token === "\b") column = Math.max(0, column - 1);
      else if (command === "A") row = Math.max(0, row - (Number(number) || 1));
      else if (command === "K") line.text = number === "2" ? "" : line.text.slice(0, column);
    }
  }
  if (!lines.at(-1).text) lines.pop();
  const runs = [];
  for (const { stream, text } of lines) {
    if (runs.length && (!stream || runs.at(-1).stream === stream)) runs.at(-1).text += `${text}\n`;
    else runs.push({ stream, text: `${text}\n` });
  }
  return runs;
}
