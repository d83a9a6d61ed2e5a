// The types that a specification gives to headers, content, methods and handlers.
import type { Content, ContentValue } from "./content.ts";
import type { HeaderType } from "./header-types.ts";
import type { Flat, Side, Specification } from "./specification.ts";

type HeaderValue<Type> = Type extends HeaderType<infer Value> ? Value : never;
type RequiredValues<Types> = { readonly [Name in keyof Types]: HeaderValue<Types[Name]> };
type OptionalValues<Types> = { readonly [Name in keyof Types]?: HeaderValue<Types[Name]> | undefined };

export type OtherSide<Own extends Side> = Own extends "client" ? "server" : "client";

/** The names of the commands that a side sends. */
export type SentBy<S extends Specification, Sender extends Side> = {
  [Name in keyof S["commands"] & string]: S["commands"][Name]["sender"] extends Sender ? Name : never;
}[keyof S["commands"] & string];

/** The headers that a command declares, but for those in `Supplied`. */
export type DeclaredHeaders<S extends Specification, Name extends string, Supplied extends string = never> = Flat<
  RequiredValues<Omit<S["commands"][Name]["required"], Supplied>> &
    OptionalValues<Omit<S["commands"][Name]["optional"], Supplied>>
> &
  object;

/** What a handler gets: declared headers as values, and all others as text. */
export type ReceivedHeaders<S extends Specification, Name extends string> = DeclaredHeaders<S, Name> & {
  readonly [name: string]: string | undefined;
};

/** `Given`, provided that those of its headers which are not declared are text. */
export type Checked<Given, Declared> = Given & {
  readonly [Name in keyof Given]: Name extends keyof Declared
    ? unknown
    : string extends Name
      ? unknown
      : string | undefined;
};

type ValueOf<S extends Specification, Header> = Header extends `${infer MediaType};${string}`
  ? ValueOf<S, MediaType>
  : Header extends keyof S["contentTypes"]
    ? ContentValue<S["contentTypes"][Header]>
    : Header extends `${string}+json`
      ? unknown
      : string extends Header
        ? unknown
        : string;

type ContentOf<S extends Specification, Name extends string> = S["commands"][Name]["content"];

export type ReceivedContent<S extends Specification, Name extends string> = Content<
  S["contentTypes"],
  ContentOf<S, Name> extends string ? ValueOf<S, ContentOf<S, Name>> : unknown
>;

/** The content that goes with the `content-type` among the given headers. */
export type ContentArgument<S extends Specification, Name extends string, Given> =
  ContentOf<S, Name> extends false
    ? []
    : ContentOf<S, Name> extends string
      ? [content: ValueOf<S, ContentOf<S, Name>> | Uint8Array]
      : [content?: ValueOf<S, Given extends { "content-type": infer Header } ? Header : "text/plain"> | Uint8Array];

/** A function that sends one command. */
export type Sender<S extends Specification, Name extends string, Result = void, Supplied extends string = never> = <
  const Given extends DeclaredHeaders<S, Name, Supplied>,
>(
  headers: Checked<Given, DeclaredHeaders<S, Name, Supplied>>,
  ...content: ContentArgument<S, Name, Given>
) => Result;

export type Handler<S extends Specification, Name extends string> = (
  headers: ReceivedHeaders<S, Name>,
  content: ReceivedContent<S, Name>,
) => void;

/** One handler for each command that the side `Own` receives. */
export type Handlers<S extends Specification, Own extends Side> = {
  readonly [Name in SentBy<S, OtherSide<Own>>]: Handler<S, Name>;
};
