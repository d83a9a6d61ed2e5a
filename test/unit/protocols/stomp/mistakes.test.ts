import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";

const ROOT = join(import.meta.dirname, "../../../..");
const PRELUDE = `import { type ClientOptions, type Specification, connect, content, header, rabbitmq, strictRabbitmq } from "${ROOT}/src/protocols/stomp-node/index.ts";
import { type BrokerOptions, startBroker } from "${ROOT}/src/index.ts";
const specification = strictRabbitmq.extend({
  commands: { SEND: { optional: { tenant: header.text } }, PING: { sender: "client", required: { n: header.integer() } } },
  contentTypes: { "application/point+json": content.json<{ x: number }>() },
});
const pongs = rabbitmq.extend({ commands: { PONG: { sender: "server" } } });
const [plain, strict] = [await connect("ws://a"), await connect("ws://a", { specification })];
const tenants = rabbitmq.extend({ commands: { CONNECT: { required: { tenant: header.text } } } });
connect("ws://a", { specification: pongs, handlers: { PONG: (headers) => headers }, onError: (error) => error.message });
connect<typeof tenants>(["ws://a"], { specification: tenants, headers: { tenant: "a" } });
const wrapped = <S extends Specification>(options: ClientOptions<S>) => connect("ws://a", options);
connect("ws://a", { specification: tenants, headers: { tenant: "a", host: "b", other: "c" } });
startBroker({ stomp: { specification, handlers: { PING: ({ n }) => n + 1 } } });
startBroker<typeof specification>({ stomp: { specification, handlers: { PING() {} } } });
const started = <S extends Specification>(options: BrokerOptions<S>) => startBroker(options);
const destination = "/queue/a";
strict.send({ destination, tenant: "a", persistent: true, "x-queue-type": "quorum", "content-type": "text/plain" });
strict.send({ destination, "content-type": "application/point+json;charset=utf-8" }, { x: 1 });
strict.subscribe({ destination, id: "a", ack: "client", "prefetch-count": 1 }, (message) => message.ack());`;

/** Each line has one mistake, and the words that its error must have. */
const MISTAKES = [
  [`plain.send({ destination, persistant: true, priority: 1 })`, "'persistant' is not declared, so it must be text"],
  [`plain.send({ persistent: true })`, "the header 'destination' is required"],
  [`plain.subscribe({ ack: "client" }, () => {})`, "the header 'destination' is required"],
  [`plain.send({ destination, persistent: "true" })`, "is not assignable to type 'boolean | undefined'"],
  [`plain.subscribe({ destination, ack: "manual" })`, `'"manual"' is not assignable`],
  [`plain.send({ destination }, { x: 1 })`, "'x' does not exist"],
  [`plain.send({ destination, "content-type": "application/json" })`, "Expected 2 arguments, but got 1"],
  [`plain.subscribe({ destination }, (message) => message.nack({ requeu: false }))`, "'requeu' does not exist"],
  [`plain.transaction((transaction) => transaction.send({}))`, "the header 'destination' is required"],
  [`strict.send({ destination, persistant: "true" })`, "the header 'persistant' is not declared"],
  [`strict.post({ destinaton: "a" })`, "the header 'destinaton' is not declared"],
  [`strict.subscribe({ destination, prefetch_count: "1" })`, "the header 'prefetch_count' is not declared"],
  [`strict.subscribe({ destination, "x-queue-type": "qorum" })`, `Did you mean '"quorum"'?`],
  [`strict.send({ destination, "content-type": "aplication/json" }, "")`, "'aplication/json' is not declared"],
  [`strict.send({ destination, "content-type": "application/point+json" })`, "Expected 2 arguments, but got 1"],
  [`strict.send({ destination, "content-type": "application/point+json" }, { x: "1" })`, "to type 'number'"],
  [`strict.request("PING", {})`, "the header 'n' is required"],
  [`strict.request("PINK", { n: 1 })`, `'"PINK"' is not assignable`],
  [`strict.subscribe({ destination }, ({ headers }) => headers.redeliverd)`, "'redeliverd' does not exist"],
  [`connect("ws://a", { specification: pongs, handlers: {} })`, "'PONG' is missing"],
  [`connect("ws://a", { specification: pongs })`, "the option 'handlers' is required"],
  [`connect(["ws://a"], { specification: pongs, onError: (error) => error })`, "the option 'handlers' is required"],
  [`connect("ws://a", { specification: tenants })`, "the option 'headers' is required"],
  [`connect("ws://a", { specification: tenants, headers: {} })`, "the header 'tenant' is required"],
  [`connect("ws://a", { specification: tenants, headers: { tenant: 1 } })`, "not assignable to type 'string'"],
  [`connect("ws://a", { specification, headers: { tenant: "a" } })`, "the header 'tenant' is not declared"],
  [`startBroker({ stomp: { specification } })`, "the command 'PING' needs a handler"],
  [`startBroker({ stomp: { specification, handlers: { SEND: (headers) => headers } } })`, "'PING' needs a handler"],
  [`startBroker({ stomp: { handlers: { MESSAGE() {} } } })`, "'MESSAGE' does not exist"],
  [`startBroker({ stomPort: 0 })`, "Did you mean to write 'stompPort'?"],
  [`connect("ws://a", { passcod: "a" })`, "'passcod' does not exist"],
];

test("each mistake gives one short error that names it", () => {
  const folder = mkdtempSync(join(tmpdir(), "leveret-mistakes-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const lines = [PRELUDE.replaceAll("\n", " "), ...MISTAKES.map(([code]) => `${code};`)];
  writeFileSync(join(folder, "a.mts"), lines.join("\n"));
  const flags =
    "--strict --noEmit --skipLibCheck --module nodenext --allowImportingTsExtensions --lib es2023 --types node";
  const options = { cwd: folder, encoding: "utf8" } as const;
  const { stdout } = spawnSync(
    join(ROOT, "node_modules/.bin/tsc"),
    [...flags.split(" "), "--typeRoots", join(ROOT, "node_modules/@types"), "a.mts"],
    options,
  );
  const errors = stdout.split(/^(?=\S)/m);
  for (const error of errors) expect.soft(error.length, error).toBeLessThan(380);
  expect(errors.map((error) => [Number(/\((\d+),/.exec(error)?.[1]), error])).toEqual(
    MISTAKES.map(([, words], index) => [index + 2, expect.stringContaining(words)]),
  );
});
