// Predicts, then corrects, from the .proto alone.
//
//   npm install && node review.js localhost:50051 digits.png first=9
//
// The file is a picture, a text, a graph, or a signal that is one file: EDF, CSV or NumPy.
// Set CONCEPTSERVE_API_KEY and CONCEPTSERVE_TLS_CA for a server that needs them.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const [address, file, ...pairs] = process.argv.slice(2);
if (!file) {
  console.error("Usage: node review.js HOST:PORT FILE [NAME=VALUE]...");
  process.exit(2);
}

const proto = new URL("../../proto/conceptserve/v1/concept_service.proto", import.meta.url);
const definition = loader.loadSync(fileURLToPath(proto), { enums: String });
const { ConceptService } = grpc.loadPackageDefinition(definition).conceptserve.v1;

const { CONCEPTSERVE_API_KEY: key, CONCEPTSERVE_TLS_CA: authority } = process.env;
const client = new ConceptService(
  address,
  authority ? grpc.credentials.createSsl(readFileSync(authority)) : grpc.credentials.createInsecure(),
  { "grpc.enable_http_proxy": 0 },
);
const metadata = new grpc.Metadata();
if (key) metadata.set("authorization", `Bearer ${key}`);

const call = (rpc, request) =>
  promisify(client[rpc]).call(client, request, metadata, { deadline: Date.now() + 30_000 });

const byName = (list) => Object.fromEntries(list.map((each) => [each.name, each.probability]));
// Only some models have `labels`, `value`, `interval` and `truncated`. JSON leaves out what is undefined.
function show({ label, labels, value, interval, truncated, classes, concepts }) {
  const named = { probabilities: byName(classes), concepts: byName(concepts) };
  console.log(JSON.stringify({ label, labels, value, interval, truncated, ...named }));
}

try {
  const { model } = await call("GetModel", {});
  if (model.features || model.row) throw new Error("This example sends no row, and the model needs one.");
  const input = model.text ? { text: readFileSync(file, "utf8") } : { image: readFileSync(file) };
  const { prediction, state } = await call("Predict", input);
  show(prediction);

  // The state and the whole set of corrections: any replica can answer.
  const corrections = pairs.map((pair) => {
    const at = pair.lastIndexOf("=");
    return { name: pair.slice(0, at), text: pair.slice(at + 1) };
  });
  show((await call("Intervene", { state, corrections })).prediction);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  client.close();
}
