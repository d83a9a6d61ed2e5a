import type { InputHTMLAttributes } from "preact";
import { useId, useState } from "preact/hooks";
import type { JsonTable } from "../../src/gateways/http/answers.ts";
import { parseJson } from "../format.ts";

const MAX_NAME_BYTES = 255;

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
    const table = new Map<string, unknown>();
    const names = this.all("pair-name");
    for (const [index, text] of this.all("pair-value").entries()) {
      const [name, json] = [names[index]!.trim(), parseJson(text)];
      if (name === "" && text !== "") throw new Error(`The value “${text}” has no key.`);
      if (table.has(name)) throw new Error(`The key “${name}” is given twice.`);
      if (name !== "") table.set(name, json === undefined ? text : json);
    }
    return Object.fromEntries(table);
  }
}

type FieldProps = Pick<
  InputHTMLAttributes,
  "name" | "required" | "readOnly" | "placeholder" | "autocomplete" | "onInput" | "inputMode"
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

/** The name of something new. A name that cannot be told from another, or that `check` objects to, stops the form. */
export function NameField({
  label = "Name",
  name = "name",
  check,
  ...field
}: Partial<Omit<FieldProps, "onInput">> & { check?: (name: string) => string | undefined }) {
  const [problem, setProblem] = useState("");
  const onInput = ({ currentTarget: input }: { currentTarget: HTMLInputElement }): void => {
    const found = problemWithName(input.value) ?? check?.(input.value) ?? "";
    input.setCustomValidity(found);
    setProblem(found);
  };
  return (
    <div class="checked">
      <Field label={label} name={name} required onInput={onInput} {...field} />
      {problem && <small role="alert">{problem}</small>}
    </div>
  );
}

function problemWithName(name: string): string | undefined {
  if (name !== name.trim()) return name.trim() ? "A name cannot begin or end with a space." : "A name cannot be blank.";
  if (name === "." || name === "..") return "The names “.” and “..” cannot be used over HTTP.";
  return new Blob([name]).size > MAX_NAME_BYTES ? `A name can have at most ${MAX_NAME_BYTES} bytes.` : undefined;
}

export function Choice({
  label,
  name,
  options,
  labels = {},
  initial,
  onChoose,
}: {
  label: string;
  name: string;
  options: readonly string[];
  /** What is shown for an option, if not the option itself. */
  labels?: Readonly<Record<string, string>>;
  initial?: string | undefined;
  onChoose?: (option: string) => void;
}) {
  const [value, setValue] = useState(initial);
  const choose = (option: string): void => {
    setValue(option);
    onChoose?.(option);
  };
  return (
    <label>
      {label}
      <select
        name={name}
        aria-label={label}
        value={value !== undefined && options.includes(value) ? value : options[0]}
        onInput={({ currentTarget }) => choose(currentTarget.value)}
      >
        {options.map((option) => (
          <option key={option} value={option}>
            {Object.hasOwn(labels, option) ? labels[option] : option}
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
