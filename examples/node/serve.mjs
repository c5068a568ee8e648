// Serve an exported model of a table over HTTP, with no Python.
//
//   node serve.mjs model.onnx 8080
//   curl localhost:8080 -d '[{"depot": "North", "km": 3.5, ...}]'
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import ort from "onnxruntime-node";

const [path, port = 8080] = process.argv.slice(2);
const session = await ort.InferenceSession.create(path);

// A missing number is NaN. A date is its clock time, in seconds since 1970.
function asNumber(cell) {
  if (cell === null || cell === "") return NaN;
  const date = /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+))?$/.exec(cell);
  const number = date ? Date.parse(`${date[1]}T${date[2] ?? "00:00"}Z`) / 1000 : Number(cell);
  if (Number.isNaN(number)) throw new Error(`${JSON.stringify(cell)} is not a number or a date.`);
  return number;
}

async function predict(rows) {
  const feeds = {};
  for (const { name, type } of session.inputMetadata) {
    if (!rows.every((row) => name in row)) throw new Error(`A row lacks the column ${name}.`);
    const cells = rows.map((row) => row[name]);
    const data = type === "string" ? cells.map((cell) => String(cell ?? "")) : cells.map(asNumber);
    feeds[name] = new ort.Tensor(type, data, [rows.length]);
  }
  const outputs = Object.entries(await session.run(feeds));
  const plain = (value) => (typeof value === "bigint" ? Number(value) : value);
  const ofRow = ({ data, dims: [, width] }, row) =>
    width ? Array.from(data.slice(row * width, (row + 1) * width)) : plain(data[row]);
  return rows.map((_, row) => Object.fromEntries(outputs.map(([name, t]) => [name, ofRow(t, row)])));
}

const server = createServer(async (request, response) => {
  response.setHeader("Content-Type", "application/json");
  try {
    response.end(JSON.stringify(await predict([await json(request)].flat())));
  } catch (error) {
    response.writeHead(400).end(JSON.stringify({ error: error.message }));
  }
});
server.listen(port, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
