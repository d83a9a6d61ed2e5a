import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { refresh } from "../live.ts";
import { FormValues } from "./fields.tsx";
import { Problem } from "./page.tsx";

export interface Question {
  readonly title: string;
  readonly body: ComponentChildren;
  /** The word on the button. */
  readonly verb: string;
  readonly isDestructive?: boolean;
  /** Resolves to what the user is told. If it fails, the dialogue stays open and says why. */
  readonly run: (entries: FormValues) => Promise<string>;
}

export const question = signal<Question | undefined>(undefined);
export const outcome = signal("");

const isHeld = signal(false);

/** Keeps the dialogue from being answered while its body has yet to say what the answer would do. */
export function useHeldDialog(holds: boolean): void {
  useLayoutEffect(() => {
    isHeld.value = holds;
    return () => void (isHeld.value = false);
  }, [holds]);
}

function ask(next: Question): void {
  outcome.value = "";
  question.value = next;
}

/** A button that opens a dialogue. Its text is built at the click, so live figures do not change while it is open. */
export function Action({
  children,
  asks,
  look,
  disabled,
}: {
  children: ComponentChildren;
  asks: () => Question;
  look?: "primary" | "danger";
  disabled?: boolean;
}) {
  return (
    <button type="button" class={look} disabled={disabled} onClick={() => ask(asks())}>
      {children}
    </button>
  );
}

export function destroying(
  verb: string,
  subject: string,
  loss: ComponentChildren,
  run: () => Promise<unknown>,
): Question {
  return {
    title: `${verb} ${subject}?`,
    body: typeof loss === "string" ? <p>{loss}</p> : loss,
    verb,
    isDestructive: true,
    run: () => run().then(() => `${verb}d ${subject}.`),
  };
}

export function useSubmit(run: (entries: FormValues) => Promise<void>) {
  const [state, setState] = useState<{ isBusy?: boolean; error?: string }>({});
  const onSubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    setState({ isBusy: true });
    run(new FormValues(event.currentTarget as HTMLFormElement)).then(
      () => setState({}),
      (error: Error) => setState({ error: error.message }),
    );
  };
  return { ...state, onSubmit };
}

export function Dialog({ asked }: { asked: Question }) {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => element.current!.showModal(), []);
  const close = (): void => {
    element.current?.close();
    if (question.value === asked) question.value = undefined;
  };
  const { isBusy, error, onSubmit } = useSubmit(async (entries) => {
    outcome.value = await asked
      .run(entries)
      .catch((failure: Error) => {
        // If the user closed the dialogue while the action ran, it cannot show the error, which is reported outside it.
        if (question.value === asked) throw failure;
        return `${asked.verb} failed: ${failure.message}`;
      })
      .finally(refresh);
    close();
  });
  // A long form scrolls, and its error is at the end.
  useLayoutEffect(() => {
    if (error) element.current!.scrollTo({ top: element.current!.scrollHeight });
  }, [error]);
  return (
    <dialog ref={element} aria-labelledby="question" onClose={close}>
      <form onSubmit={onSubmit}>
        <h2 id="question">{asked.title}</h2>
        {asked.body}
        {error && <Problem>{error}</Problem>}
        <div class="actions">
          <button type="button" onClick={close}>
            {isBusy ? "Hide" : "Cancel"}
          </button>
          <button class={asked.isDestructive ? "primary danger" : "primary"} disabled={isBusy || isHeld.value}>
            {asked.verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}
