// node time_web.mjs OUR_MODULE THEIR_MODEL FLOAT_MODEL. The inputs lie beside the last, as NAME.bin.
// Prints the least processor time of a run, over turns, and the relative (L2) error against the float model.
import fs from "node:fs";
import path from "node:path";
import * as ort from "onnxruntime-web";

const [module, theirs, reference] = process.argv.slice(2), library = await import(module), TURNS = 15;
ort.env.wasm.numThreads = 1;
const read = (name) => new Uint8Array(fs.readFileSync(path.join(path.dirname(reference), `${name}.bin`))).buffer;
const arrays = library.inputs.map((input) => new globalThis[input.type](read(input.name)));
const feeds = Object.fromEntries(library.inputs.map((input, at) => [input.name, new ort.Tensor(arrays[at], input.shape)]));

async function peer(file) {
  const session = await ort.InferenceSession.create(fs.readFileSync(file));
  return async () => (await session.run(feeds))[library.outputs[0].name].data;
}

const model = await library.load(), runs = [() => model.run(arrays)[0], await peer(theirs)], ms = [Infinity, Infinity];
for (let turn = 0; turn < TURNS; turn++)
  for (const [at, run] of runs.entries()) {
    const start = process.cpuUsage();
    await run();
    const { user, system } = process.cpuUsage(start);
    ms[at] = Math.min(ms[at], (user + system) / 1000);
  }
const expected = await (await peer(reference))(), norm = (values) => Math.sqrt(values.reduce((sum, x) => sum + x * x, 0));
const errors = [];
for (const run of runs) errors.push(norm((await run()).map((x, at) => x - expected[at])) / norm(expected));
console.log(JSON.stringify({ ms, errors }));
