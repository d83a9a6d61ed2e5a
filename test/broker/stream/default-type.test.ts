import { expect } from "vitest";
import { addShovel } from "../../support/bridges.ts";
import { eventually } from "../../support/client.ts";
import { apiAt, connect, test } from "../../support/http.ts";
import { RawStomp } from "../../support/raw-stomp.ts";

test.for([
  ["stream", "classic"],
  ["quorum", "quorum"],
])("under the default type %s, the queues of subscribers and shovels are %s", async ([type, expected], { start }) => {
  const broker = await start({ stompPort: 0, defaultQueueType: type });
  const api = apiAt(broker.httpUrl);
  await (await connect(broker.amqpUrl)).declare("named");
  const stomp = await RawStomp.logIn(broker.stompUrl);
  expect(await stomp.exchange("SUBSCRIBE|destination:/topic/a|id:1|durable:true|auto-delete:false")).toEqual([]);
  await addShovel(api, "s", { "src-exchange": "amq.topic", "src-exchange-key": "a", "dest-queue": "named" });
  await eventually(async () => {
    const types = (await api("GET queues")).body.map((queue) => `${queue.name.split(/\W/)[0]} ${queue.type}`);
    expect(types.toSorted()).toEqual([`named ${type}`, `shovel ${expected}`, `stomp ${expected}`]);
  });
});
