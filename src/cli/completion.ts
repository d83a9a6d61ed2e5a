import { Command } from "commander";

/** Each script passes the words before the cursor to `leveret completion words`, and offers files if that has nothing. */
const SCRIPTS: Record<string, string> = {
  bash: `_leveret() {
  local IFS=$'\\n'
  COMPREPLY=($(leveret completion words -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _leveret leveret`,
  zsh: `_leveret() {
  local -a found=(\${(f)"$(leveret completion words -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _leveret leveret`,
  fish: `function __leveret_words
  set -l current (commandline -ct)
  leveret completion words -- (commandline -opc)[2..] "$current" 2>/dev/null
end
complete -c leveret -f -n 'count (__leveret_words) >/dev/null' -a '(__leveret_words)'`,
};

export function completionCommand(program: Command): Command {
  const completion = new Command("completion").description(
    "print a script that completes commands and flags in a shell",
  );
  for (const [shell, script] of Object.entries(SCRIPTS)) {
    const usage = shell === "fish" ? "leveret completion fish | source" : `source <(leveret completion ${shell})`;
    completion
      .command(shell)
      .description(`load it with: ${usage}`)
      .action(() => console.log(script));
  }
  completion
    .command("words", { hidden: true })
    .argument("[words...]")
    .action((words: string[]) => complete(program, words).forEach((word) => console.log(word)));
  return completion;
}

/** What the last word, which is still being typed, could become. */
function complete(program: Command, words: readonly string[]): string[] {
  const typed = words.at(-1) ?? "";
  let command = program;
  for (const word of words.slice(0, -1)) command = command.commands.find((each) => each.name() === word) ?? command;
  const help = command.createHelp();
  const options = help.visibleOptions(command);
  const awaiting = options.find(({ long, required }) => required && long === words.at(-2));
  let candidates: string[];
  if (awaiting) candidates = awaiting.argChoices ?? /<(\w+(?:\|\w+)+)>/.exec(awaiting.flags)?.[1]!.split("|") ?? [];
  else if (typed.startsWith("-")) candidates = options.flatMap(({ long }) => long ?? []);
  else candidates = help.visibleCommands(command).map((each) => each.name());
  return candidates.filter((candidate) => candidate.startsWith(typed));
}
