import { expect, test } from "vitest";
import { LoginThrottle } from "../../../src/access/login-throttle.ts";

function start() {
  const throttle = new LoginThrottle();
  /** The wait in milliseconds, or "away". */
  return (password: string, { now = 0, ...login } = {}) => {
    const attempt = { userName: "ann", address: "192.0.2.1", isLocal: false, password, ...login };
    const { waitMilliseconds, isLockedOut } = throttle.delayFor(attempt, password === "right", now);
    return isLockedOut ? "away" : waitMilliseconds;
  };
}

const guesses = (count: number) => Array.from({ length: count }, (_, index) => `wrong${index}`);

test("five guesses are free, three wait their turn, and the rest are turned away even if right", () => {
  const attempt = start();
  expect([...guesses(9), "right"].map((each) => attempt(each))).toEqual([
    0,
    0,
    0,
    0,
    0,
    1000,
    2000,
    3000,
    "away",
    "away",
  ]);
  expect(attempt("right", { now: 4000 })).toBe(0);
});

test("a flood of a thousand guesses a second gets one a second checked", () => {
  const attempt = start();
  expect(guesses(60_000).filter((each, now) => attempt(each, { now }) !== "away")).toHaveLength(8 + 59);
});

test("a client that repeats an old password is slowed, and holds up nobody", () => {
  const attempt = start();
  expect(
    guesses(100)
      .map(() => attempt("old"))
      .slice(4, 7),
  ).toEqual([0, 1000, 1000]);
  expect(attempt("right")).toBe(0);
});

test("guessing holds up no other user, other address or local client, but slows all refusals from its address", () => {
  const attempt = start();
  for (const each of guesses(20)) attempt(each);
  for (const other of [{ userName: "bob" }, { address: "192.0.2.2" }, { isLocal: true }])
    expect(attempt("right", other)).toBe(0);
  expect(attempt("wrong", { userName: "cid" })).toBe(1000);
});

test("the addresses of one IPv6 network count as one", () => {
  const attempt = start();
  for (const [index, each] of guesses(20).entries()) attempt(each, { address: `2001:db8::${index}:1` });
  expect(attempt("right", { address: "2001:db8:0:0:1:2:3:4" })).toBe("away");
  expect(attempt("right", { address: "2001:db8:0:1::1" })).toBe(0);
});
