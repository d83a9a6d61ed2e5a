import { useMemo, useState } from "preact/hooks";
import type { MessageJson } from "../../src/gateways/http/answers.ts";
import { ApiError, send } from "../api.ts";
import { download } from "../download.ts";
import { bytes, hexDump, indentJson, payloadBytes } from "../format.ts";
import { Problem } from "../parts/page.tsx";

/** More would make the page slow. A download has all of a body. */
const MOST_BYTES_SHOWN = 2 ** 20;

/** A list has only the start of a long body. `resource` gives all of it, if a queue still has the message. */
export function MessageBody({ message, resource }: { message: MessageJson; resource: string | undefined }) {
  const { payload_bytes: size, properties } = message;
  const [shown, setShown] = useState(() => payloadBytes(message));
  const [isText, setText] = useState(message.payload_encoding === "string");
  const [state, setState] = useState<{ isBusy?: boolean; error?: string }>({});
  const printed = useMemo(
    () => (isText ? indentJson(new TextDecoder().decode(shown)) : hexDump(shown)),
    [shown, isText],
  );
  const isWhole = shown.length === size;

  const withWhole = (use: (body: Blob) => Promise<void> | void) => (): void => {
    setState({ isBusy: true });
    const whole = isWhole ? Promise.resolve(new Blob([shown])) : send("GET", resource!).then((answer) => answer.blob());
    whole.then(use).then(
      () => setState({}),
      (error: Error) => {
        const isGone = error instanceof ApiError && error.status === 404;
        setState({ error: isGone ? "The message is no longer here." : error.message });
      },
    );
  };
  const showMore = withWhole(async (body) =>
    setShown(new Uint8Array(await body.slice(0, MOST_BYTES_SHOWN).arrayBuffer())),
  );
  const extension = /\bjson\b/.test(String(properties.content_type))
    ? "json"
    : message.payload_encoding === "string"
      ? "txt"
      : "bin";
  const save = withWhole((body) => download(body, `message.${extension}`));
  return (
    <section>
      <div class="heading">
        <h3>Body{!isWhole && `: the first ${bytes(shown.length)} of ${bytes(size)}`}</h3>
        <div class="actions">
          {!isWhole && resource && shown.length < MOST_BYTES_SHOWN && (
            <button disabled={state.isBusy} onClick={showMore}>
              {size > MOST_BYTES_SHOWN ? "Show more" : "Show all"}
            </button>
          )}
          <button onClick={() => setText(!isText)}>{isText ? "As bytes" : "As text"}</button>
          {(isWhole || resource) && (
            <button disabled={state.isBusy} onClick={save}>
              Download
            </button>
          )}
        </div>
      </div>
      {state.error && <Problem>{state.error}</Problem>}
      <pre tabIndex={0} class={isText ? "wrapped" : undefined}>
        {printed}
      </pre>
    </section>
  );
}
