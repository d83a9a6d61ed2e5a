import { startBroker } from "leveret";
import { LEVELS, secure } from "./protocol.js";

const CLEARANCES = new Map([
  ["officer", "secret"],
  ["visitor", "public"],
]);
/** The most that each destination may carry. No other can be used, so a wildcard is no way round. */
const CLASSIFICATIONS = new Map([
  ["/topic/news", "public"],
  ["/topic/plans", "secret"],
]);

function classificationOf(destination) {
  if (!CLASSIFICATIONS.has(destination)) throw new Error(`there is no ${destination}`);
  return CLASSIFICATIONS.get(destination);
}

const isAbove = (level, limit) => LEVELS.indexOf(level) > LEVELS.indexOf(limit);

const handlers = {
  SEND({ destination, "security-level": level }) {
    if (isAbove(level, classificationOf(destination))) throw new Error(`${destination} cannot carry ${level} messages`);
  },
  SUBSCRIBE({ destination }, _content, { userName }) {
    if (isAbove(classificationOf(destination), CLEARANCES.get(userName))) {
      throw new Error(`${userName} is not cleared for ${destination}`);
    }
  },
  WHOAMI: (_headers, _content, { userName, send }) => send.CLEARANCE({ level: CLEARANCES.get(userName) }),
};

/** The handlers see only STOMP, so the AMQP port is closed. */
export function startServer(password) {
  const users = [...CLEARANCES.keys()];
  const definitions = {
    vhosts: [{ name: "/" }],
    users: users.map((name) => ({ name, password, tags: [] })),
    permissions: users.map((user) => ({ user, vhost: "/", configure: ".*", write: ".*", read: ".*" })),
  };
  return startBroker({ amqpPort: false, stompPort: 0, definitions, stomp: { specification: secure, handlers } });
}
