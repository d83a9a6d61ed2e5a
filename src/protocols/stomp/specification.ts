import type { ContentType } from "./content-types.ts";
import { isCommandName, quote, SpecificationError } from "./errors.ts";
import { type HeaderType, text } from "./header-types.ts";
import { type CommandRules, compileRules } from "./rules.ts";

export type Side = "client" | "server";
type HeaderTypes = Readonly<Record<string, HeaderType>>;
export type ContentTypes = Readonly<Record<string, ContentType>>;

export interface Command {
  readonly sender: Side;
  readonly required: HeaderTypes;
  readonly optional: HeaderTypes;
  /** False: no body. True: a body of any type, chosen by `content-type`. A media type: a body of that type only. */
  readonly content: boolean | string;
}

type Commands = Readonly<Record<string, Command>>;

/** What to add to a specification. A new command needs a `sender`; an existing one keeps all that is not mentioned. */
export interface Declaration {
  readonly commands?: Readonly<Record<string, Partial<Command>>>;
  readonly contentTypes?: ContentTypes;
  /** A client may send only declared headers and media types, here and in all further extensions. */
  readonly strict?: true;
}

/** A protocol as data. Make one with `defineSpecification`, or by extending `stomp12` or `rabbitmq`. */
export interface Specification<AllCommands = Commands, AllContentTypes = ContentTypes, Strict = boolean> {
  readonly commands: AllCommands;
  readonly contentTypes: AllContentTypes;
  readonly strict: Strict;
  readonly rules: ReadonlyMap<string, CommandRules>;
  /** Returns a new specification. A header may move between required and optional, and `text` may become `oneOf`. */
  extend<Base extends Shape, const Added extends Declaration>(
    this: Base,
    declaration: Added & WithSenders<Added, Base["commands"]>,
  ): Extended<Base, Added>;
  /** Whether this is `base`, or was made from it by `extend`. */
  isBasedOn(base: Shape): boolean;
}

interface Shape {
  readonly commands: unknown;
  readonly contentTypes: unknown;
  readonly strict: unknown;
}

type Flat<Type> = { [Key in keyof Type]: Type[Key] } & {};
type Field<Type, Key, Otherwise = {}> = Key extends keyof Type ? Type[Key] : Otherwise;
type Override<Old, New, Moved = {}> = Flat<Omit<Old, keyof New | keyof Moved> & New>;

type WithSenders<Added, Known> = {
  readonly commands?: { readonly [Name in Exclude<keyof Field<Added, "commands">, keyof Known>]: { sender: Side } };
};

type MergedCommand<Old, New> = Flat<{
  sender: Field<Old, "sender", Field<New, "sender">>;
  required: Override<Field<Old, "required">, Field<New, "required">, Field<New, "optional">>;
  optional: Override<Field<Old, "optional">, Field<New, "optional">, Field<New, "required">>;
  content: Field<New, "content", Field<Old, "content", false>>;
}>;

type MergedCommands<Old, New> = {
  [Name in keyof Old | keyof New]: MergedCommand<Field<Old, Name>, Field<New, Name>>;
} & {};

type Extended<Base extends Shape, Added> = Specification<
  MergedCommands<Base["commands"], Field<Added, "commands">>,
  Override<Base["contentTypes"], Field<Added, "contentTypes">>,
  Field<Added, "strict", Base["strict"]>
>;

/** Declares a protocol from nothing. Throws a `SpecificationError` that names what is wrong with it. */
export function defineSpecification<const Added extends Declaration>(
  declaration: Added & WithSenders<Added, {}>,
): Extended<Specification<{}, {}, false>, Added> {
  return build(undefined, declaration) as never;
}

function build(base: Specification | undefined, declaration: Declaration): Specification {
  checkKeys(declaration, ["commands", "contentTypes", "strict"]);
  const strict = declaration.strict === true || base?.strict === true;
  const contentTypes = { ...base?.contentTypes, ...declaration.contentTypes };
  const typesByName = new Map(Object.entries(contentTypes));
  for (const [mediaType, type] of typesByName) checkContentType(mediaType, type);

  const commands = { ...base?.commands };
  for (const [name, added] of Object.entries(declaration.commands ?? {})) {
    commands[name] = mergeCommand(name, commands[name], added, typesByName);
  }
  const specification: Specification = Object.freeze({
    commands,
    contentTypes,
    strict,
    rules: new Map(
      Object.entries(commands).map(([name, command]) => [name, compileRules(name, command, typesByName, strict)]),
    ),
    extend: (added: Declaration) => build(specification, added) as never,
    isBasedOn: (other: Shape) => other === specification || base?.isBasedOn(other) === true,
  });
  return specification;
}

function mergeCommand(
  command: string,
  old: Command | undefined,
  added: Partial<Command>,
  contentTypes: ReadonlyMap<string, ContentType>,
): Command {
  const refuse = (reason: string, header?: string) => new SpecificationError(reason, { command, header });
  if (!isCommandName(command)) throw refuse("a command's name must be capital letters, then also digits, - or _");
  checkKeys(added, ["sender", "required", "optional", "content"], command);
  const { sender = old?.sender, content = old?.content ?? false } = added;
  if (sender !== "client" && sender !== "server") throw refuse('needs a sender, "client" or "server"');
  if (old !== undefined && sender !== old.sender) throw refuse(`is already sent by the ${old.sender}`);
  if (typeof content !== "boolean" && !contentTypes.has(content)) {
    throw refuse(`its content ${JSON.stringify(content)} is not among the contentTypes`);
  }

  const required = { ...old?.required };
  const optional = { ...old?.optional };
  const oldTypes = new Map(Object.entries({ ...required, ...optional }));
  const declare = (types: HeaderTypes = {}, into: typeof required, outOf: typeof required) => {
    for (const [header, type] of Object.entries(types)) {
      if (!/^[^\s:\p{Cc}]+$/u.test(header)) throw refuse("needs a name without spaces or colons", header);
      if (typeof type?.parse !== "function" || typeof type.format !== "function") {
        throw refuse("needs a type with parse and format functions", header);
      }
      // Code written for the base, such as the client and the broker, relies on the values that it declared.
      const oldType = oldTypes.get(header) ?? type;
      if (oldType !== type && !(oldType === text && type.words)) throw refuse("already has another type", header);
      into[header] = type;
      delete outOf[header];
    }
  };
  declare(added.required, required, optional);
  declare(added.optional, optional, required);
  const twice = Object.keys(added.required ?? {}).find((header) => !Object.hasOwn(required, header));
  if (twice !== undefined) throw refuse("is both required and optional", twice);
  return { sender, required, optional, content };
}

function checkContentType(mediaType: string, type: ContentType): void {
  if (!/^[a-z0-9][a-z0-9.+_-]*\/[a-z0-9.+_-]+$/.test(mediaType)) {
    throw new SpecificationError(`the content type ${quote(mediaType)} must be "type/subtype" in lower case`);
  }
  if (typeof type?.decode !== "function" || typeof type.encode !== "function") {
    throw new SpecificationError(`the content type ${quote(mediaType)} needs decode and encode functions`);
  }
}

function checkKeys(declared: object, known: readonly string[], command?: string): void {
  const unknown = Object.keys(declared).find((key) => !known.includes(key));
  if (unknown === undefined) return;
  throw new SpecificationError(`${quote(unknown)} is not one of ${known.join(", ")}`, { command });
}
