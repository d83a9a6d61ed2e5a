import { connect } from "leveret/stomp";
import { secure } from "./protocol.js";
import { startServer } from "./server.js";

const passcode = crypto.randomUUID();
const broker = await startServer(passcode);

const logIn = (login) =>
  connect(broker.stompUrl, {
    login,
    passcode,
    specification: secure,
    handlers: { CLEARANCE: ({ level }) => console.log(`${login} is cleared for ${level}`) },
    onError() {}, // Each refusal below rejects a promise too.
  });
const report = (error) => console.log(`refused: ${error.message}`);

const officer = await logIn("officer");
const visitor = await logIn("visitor");
await officer.request("WHOAMI", {});
await visitor.request("WHOAMI", {});

const plans = await officer.subscribe({ destination: "/topic/plans" });
await officer.send({ destination: "/topic/plans", "security-level": "secret" }, "at dawn");
const { value: plan } = await plans.next();
console.log(`officer reads a ${plan.headers["security-level"]} plan: ${plan.content.text()}`);

// The client refuses the first of these, and the broker the other two.
await officer.send({ destination: "/topic/news" }, "no level").catch(report);
await officer.send({ destination: "/topic/news", "security-level": "secret" }, "at dawn").catch(report);
await visitor.subscribe({ destination: "/topic/plans" }).catch(report);

await Promise.all([officer.close(), visitor.close()]);
await broker.close();
