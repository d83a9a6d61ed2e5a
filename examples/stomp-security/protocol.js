import { header, rabbitmq } from "leveret/stomp";

/** From the lowest up. */
export const LEVELS = ["public", "internal", "secret"];
const level = header.oneOf(...LEVELS);

export const secure = rabbitmq.extend({
  commands: {
    SEND: { required: { "security-level": level } },
    MESSAGE: { required: { "security-level": level } },
    WHOAMI: { sender: "client", optional: { receipt: header.text } },
    CLEARANCE: { sender: "server", required: { level } },
  },
});
