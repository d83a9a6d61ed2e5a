// The types that a specification gives to headers, content, methods and handlers.
import type { Content, ContentValue } from "./content.ts";
import type { HeaderType } from "./header-types.ts";
import type { Side, Specification } from "./specification.ts";

type HeaderValue<Type> = Type extends HeaderType<infer Value> ? Value : never;
type RequiredValues<Types> = { readonly [Name in keyof Types]: HeaderValue<Types[Name]> };
type OptionalValues<Types> = { readonly [Name in keyof Types]?: HeaderValue<Types[Name]> | undefined };

type OtherSide<Own extends Side> = Own extends "client" ? "server" : "client";

/** The names of the commands that a side sends. */
export type SentBy<S extends Specification, Sender extends Side> = {
  [Name in keyof S["commands"] & string]: S["commands"][Name]["sender"] extends Sender ? Name : never;
}[keyof S["commands"] & string];

/** The same properties. The compiler's messages show them, and not the whole specification that they came from. */
type Shown<Type> = Type extends unknown ? { [Key in keyof Type]: Type[Key] } : never;

/** The headers that a command declares, but for those in `Supplied`. */
export type DeclaredHeaders<S extends Specification, Name extends string, Supplied extends string = never> = Shown<
  RequiredValues<Omit<S["commands"][Name]["required"], Supplied>> &
    OptionalValues<Omit<S["commands"][Name]["optional"], Supplied>>
>;

/** What a handler gets: declared headers as values and, unless the specification is strict, all others as text. */
export type ReceivedHeaders<S extends Specification, Name extends string> = DeclaredHeaders<S, Name> &
  (S["strict"] extends true ? unknown : { readonly [name: string]: string | undefined });

/** Any headers pass as this. It only lets an editor suggest the declared ones, and `Checked` does the checking. */
export type Suggested<Declared> = Partial<Declared> | object;

/** Demands nothing of an argument. It only lets the compiler infer `Given` from the place where `Shape` has it. */
export type Inferring<Given, Shape> = [Given] extends [Given] ? unknown : Shape;

type Undeclared<Given, Declared, Allowed> = keyof {
  [
    Name in keyof Given as Name extends keyof Declared
      ? never
      : string extends Name
        ? never
        : Given[Name] extends Allowed
          ? never
          : Name
  ]: unknown;
} &
  string;

type Missing<Given, Declared> = keyof {
  [
    Name in keyof Declared as {} extends Pick<Declared, Name>
      ? never
      : Given extends Record<Name, unknown>
        ? never
        : Name
  ]: unknown;
} &
  string;

type Mistyped<Given, Declared> = keyof {
  [Name in keyof Given & keyof Declared as Given[Name] extends Declared[Name] ? never : Name]: unknown;
};

type MediaTypeOf<Header> = Header extends `${infer MediaType};${string}` ? MediaType : Header;

type UndeclaredMediaType<S extends Specification, Given> = Given extends { "content-type": infer Header extends string }
  ? string extends Header
    ? never
    : Exclude<MediaTypeOf<Header>, keyof S["contentTypes"]> & string
  : never;

export type Or<First, Second> = [First] extends [never] ? Second : First;

/** The first kind of mistake in the headers, in words, or `never`. */
export type Mistake<S extends Specification, Given, Declared> = Given extends unknown
  ? Or<
      S["strict"] extends true
        ? Or<
            `the header '${Undeclared<Given, Declared, undefined>}' is not declared`,
            `the media type '${UndeclaredMediaType<S, Given>}' is not declared`
          >
        : `the header '${Undeclared<Given, Declared, string | undefined>}' is not declared, so it must be text`,
      `the header '${Missing<Given, Declared>}' is required`
    >
  : never;

/**
 * `Given`, if those headers are right. Otherwise it is a type that they do not fit, chosen so that the compiler reports
 * one short error: a sentence, or the declared types of only the headers that have a wrong value.
 */
export type Checked<S extends Specification, Given, Declared> = [Mistake<S, Given, Declared>] extends [never]
  ? [Mistyped<Given, Declared>] extends [never]
    ? Given
    : Shown<Pick<Declared, Mistyped<Given, Declared> & keyof Declared>>
  : Mistake<S, Given, Declared>;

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
      : Given extends { "content-type": infer Header }
        ? MayBeEmpty<S, Header> extends true
          ? [content?: ValueOf<S, Header> | Uint8Array]
          : [content: ValueOf<S, Header> | Uint8Array]
        : [content?: ValueOf<S, "text/plain"> | Uint8Array];

/** Text and bytes can be empty, and a value such as JSON cannot. */
type MayBeEmpty<S extends Specification, Header> = string extends Header
  ? true
  : ValueOf<S, Header> extends string | Uint8Array
    ? true
    : false;

/** A function that sends one command. */
export type Sender<S extends Specification, Name extends string, Result = void, Supplied extends string = never> = <
  const Given extends Suggested<DeclaredHeaders<S, Name, Supplied>>,
>(
  headers: Checked<S, Given, DeclaredHeaders<S, Name, Supplied>>,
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
