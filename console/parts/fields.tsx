import type { InputHTMLAttributes } from "preact";
import { useId, useState } from "preact/hooks";
import type { JsonTable } from "../../src/gateways/http/answers.ts";
import { parseJson } from "../format.ts";

/** What a form held when it was sent. */
export class FormValues {
  readonly #data: FormData;

  constructor(form: HTMLFormElement) {
    this.#data = new FormData(form);
  }

  text(name: string): string {
    return this.all(name)[0] ?? "";
  }

  all(name: string): string[] {
    return this.#data.getAll(name) as string[];
  }

  has(name: string): boolean {
    return this.#data.has(name);
  }

  /** The rows of the form's `Pairs`. */
  table(): JsonTable {
    const values = this.all("pair-value").map((text) => parseJson(text) ?? text);
    const rows = this.all("pair-name").map((name, index) => [name.trim(), values[index]] as const);
    return Object.fromEntries(rows.filter(([name]) => name !== ""));
  }
}

type FieldProps = Pick<
  InputHTMLAttributes,
  "name" | "required" | "readOnly" | "placeholder" | "autocomplete" | "onInput"
> & {
  label: string;
  initial?: string | undefined;
  type?: "password" | "number";
  suggestions?: readonly string[] | undefined;
};

export function Field({ label, initial, suggestions, type, ...input }: FieldProps) {
  const id = useId();
  const kind = type === undefined ? { list: id } : type === "number" ? { type } : { type };
  return (
    <label>
      {label}
      <input autocomplete="off" spellcheck={false} defaultValue={initial} {...kind} {...input} />
      {suggestions && (
        <datalist id={id}>
          {suggestions.slice(0, 500).map((each) => (
            <option value={each} />
          ))}
        </datalist>
      )}
    </label>
  );
}

export function Choice({
  label,
  name,
  options,
  initial,
}: {
  label: string;
  name: string;
  options: readonly string[];
  initial?: string | undefined;
}) {
  const [value, setValue] = useState(initial);
  return (
    <label>
      {label}
      <select
        name={name}
        value={value !== undefined && options.includes(value) ? value : options[0]}
        onInput={({ currentTarget }) => setValue(currentTarget.value)}
      >
        {options.map((option) => (
          <option key={option} value={option}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Check({
  label,
  name,
  value,
  initial,
}: {
  label: string;
  name: string;
  value?: string;
  initial?: boolean | undefined;
}) {
  return (
    <label class="check">
      <input type="checkbox" name={name} value={value ?? "on"} defaultChecked={initial} />
      {label}
    </label>
  );
}

/** Names and values. There is always one more row to type in. */
export function Pairs({
  label,
  initial = {},
  suggestions = [],
}: {
  label: string;
  initial?: JsonTable | undefined;
  suggestions?: readonly string[];
}) {
  const id = useId();
  const rows = Object.entries(initial);
  const [length, setLength] = useState(rows.length + 1);
  const typed = (value: unknown): string | undefined =>
    typeof value === "string" && parseJson(value) === undefined ? value : JSON.stringify(value);
  return (
    <fieldset>
      <legend>{label}</legend>
      {Array.from({ length }, (_, index) => (
        <div class="row" onInput={() => setLength(Math.max(length, index + 2))}>
          <input
            name="pair-name"
            aria-label={`Key ${index + 1}`}
            placeholder="key"
            autocomplete="off"
            list={id}
            defaultValue={rows[index]?.[0]}
          />
          <input
            name="pair-value"
            aria-label={`Value ${index + 1}`}
            placeholder="value"
            autocomplete="off"
            defaultValue={typed(rows[index]?.[1])}
          />
        </div>
      ))}
      <datalist id={id}>
        {suggestions.map((each) => (
          <option value={each} />
        ))}
      </datalist>
      <small class="quiet">A value is read as JSON if it can be: 5 is a number, and "5" is text.</small>
    </fieldset>
  );
}
