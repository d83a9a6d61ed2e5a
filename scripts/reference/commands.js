import { createProgram } from "../../dist/cli/program.js";
import { code, list, plain } from "./markdown.js";

/** The flags that the page's introduction covers. */
const COMMON_FLAGS = ["--url", "--user", "--password-file", "--json", "--vhost"];

const FILTERS = "--message-id --correlation-id --property --routing-key --header --body";

export function commandsPage() {
  const commands = createProgram().commands.toSorted((left, right) => left.name().localeCompare(right.name()));
  return [
    "# Commands",
    "Each has `--help`, which explains its flags. Most also take `--vhost`, `--json` and [a login](command-line.md).",
    `${code("FILTERS")} stands for ${code(FILTERS)}.`,
    list(commands.flatMap((command) => describe(command, command.name()))),
  ];
}

/** Leaves out hidden commands, and the one that prints help. */
const verbsOf = (command) =>
  command
    .createHelp()
    .visibleCommands(command)
    .filter((verb) => verb.name() !== "help");

function describe(command, name) {
  if (command.commands.length > 0) return verbsOf(command).flatMap((verb) => describe(verb, `${name} ${verb.name()}`));
  const operands = command.registeredArguments.map((operand) => {
    const word = operand.name().toUpperCase() + (operand.variadic ? "…" : "");
    return operand.required ? word : `[${word}]`;
  });
  const flags = command.options.map(({ long }) => long).filter((flag) => !COMMON_FLAGS.includes(flag));
  const listed = flags.includes("--config")
    ? "It takes [settings](settings.md)."
    : code(flags.join(" ").replace(FILTERS, "FILTERS"));
  return `**${code([name, ...operands].join(" "))}**: ${plain(command.description())}. ${flags.length > 0 ? listed : ""}`;
}
