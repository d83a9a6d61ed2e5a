import type { Content } from "../../protocols/stomp/content.ts";
import { createEndpoint, type Endpoint, type UntypedHandlers } from "../../protocols/stomp/endpoint.ts";
import type { FrameSink, TextHeaders } from "../../protocols/stomp/frame.ts";
import type { rabbitmq } from "../../protocols/stomp/rabbitmq.ts";
import type { Values } from "../../protocols/stomp/rules.ts";
import type { Client } from "../../session/client.ts";
import type { Commands } from "./commands.ts";
import { asExtensionRefusal, type Protocol, rewritten, type StompPeer, type UntypedHandler } from "./extension.ts";
import type { HeadersOf } from "./headers.ts";
import type { Input } from "./input.ts";
import type { StompOptions } from "./options.ts";

type Action<Headers = Values> = (headers: Headers, content: Content) => Promise<void> | void;

/** What the handlers need of their connection. */
export interface FrameHandlersHost {
  readonly connect: Action<HeadersOf<"CONNECT">>;
  readonly disconnect: Action<HeadersOf<"DISCONNECT">>;
  readonly write: FrameSink;
  takesFrames(): boolean;
}

/** Takes each frame through an extension's rewrite, the specification's checks, the extension's handler and its action. */
export class FrameHandlers {
  readonly endpoint: Endpoint<typeof rabbitmq, "server">;
  /** Set once the login is complete. Until then, only a CONNECT may be dispatched. */
  commands: Commands | undefined = undefined;
  readonly #settings: Protocol & StompOptions;
  readonly #input: Input;
  readonly #host: FrameHandlersHost;
  /** The headers of the current frame, as text. */
  #text: TextHeaders = {};
  #peer: StompPeer | undefined = undefined;

  constructor(settings: Protocol & StompOptions, input: Input, host: FrameHandlersHost) {
    this.#settings = settings;
    this.#input = input;
    this.#host = host;
    const endpoint = createEndpoint(settings.specification, "server", this.#createHandlers() as never, host.write);
    this.endpoint = endpoint as Endpoint<typeof rabbitmq, "server">;
  }

  dispatch(command: string, text: TextHeaders, body: Uint8Array): void {
    const { rewrites, specification } = this.#settings;
    const rewrite = rewrites.size === 0 ? undefined : rewrites.get(command);
    this.#text = rewrite ? rewritten(specification.rules.get(command)!, rewrite, text, this.#peer!) : text;
    this.endpoint.apply(command === "STOMP" ? "CONNECT" : command, this.#text, body);
  }

  /** An extension sees a CONNECT only when the client has entered its vhost. `accept` follows, unless it refuses. */
  admit(client: Client, headers: Values, content: Content, accept: () => void): Promise<void> | void {
    this.#peer = { userName: client.access.userName, vhost: client.vhost.name, send: this.endpoint };
    const added = this.#settings.handlers.get("CONNECT");
    return added ? this.#precededBy(added, accept)(headers, content) : accept();
  }

  #createHandlers(): UntypedHandlers {
    const commands = (): Commands => this.commands!;
    const actions: Record<string, Action<never>> = {
      CONNECT: this.#host.connect,
      SEND: (headers: HeadersOf<"SEND">, { bytes }: Content) => this.commands!.send(headers, this.#text, bytes),
      DISCONNECT: this.#host.disconnect,
      SUBSCRIBE: this.#withReceipt<"SUBSCRIBE">((headers) => commands().subscriptions.subscribe(headers)),
      UNSUBSCRIBE: this.#withReceipt<"UNSUBSCRIBE">((headers) => commands().subscriptions.unsubscribe(headers)),
      ACK: this.#withReceipt<"ACK">((headers) => commands().settle(headers, "ack")),
      NACK: this.#withReceipt<"NACK">((headers) =>
        commands().settle(headers, (headers.requeue ?? this.#settings.nackRequeues) ? "requeue" : "reject"),
      ),
      BEGIN: this.#withReceipt<"BEGIN">((headers) => commands().begin(headers.transaction)),
      COMMIT: this.#withReceipt<"COMMIT">((headers) => commands().commit(headers)),
      ABORT: this.#withReceipt<"ABORT">((headers) => commands().abort(headers)),
    };

    const handlers: Record<string, UntypedHandlers[string]> = {};
    for (const { command, sender } of this.#settings.specification.rules.values()) {
      if (sender !== "client") continue;
      const builtIn = (actions[command] ?? this.#withReceipt(() => {})) as Action;
      const added = command === "CONNECT" ? undefined : this.#settings.handlers.get(command);
      const action = added ? this.#precededBy(added, builtIn) : builtIn;
      handlers[command] = (headers, content) => {
        const work = action(headers, content);
        if (work !== undefined) this.#input.wait(work, this.#text);
      };
    }
    return handlers;
  }

  #withReceipt<Command extends string>(action: Action<HeadersOf<Command>>): Action<HeadersOf<Command>> {
    return (headers, content) => {
      const { receipt } = this.#text;
      const work = action(headers, content);
      return work ? work.then(() => this.#input.sendReceipt(receipt)) : this.#input.sendReceipt(receipt);
    };
  }

  /** Runs an extension's handler before the built-in action. The content is copied, so that the handler may keep it. */
  #precededBy(handler: UntypedHandler, action: Action): Action {
    const refuse = (cause: unknown): never => {
      throw asExtensionRefusal(cause);
    };
    return (headers, borrowed) => {
      const content = borrowed.copy();
      let result: unknown;
      try {
        result = handler(headers, content, this.#peer!);
      } catch (error) {
        refuse(error);
      }
      if (!(result instanceof Promise)) return action(headers, content);
      return result.then(() => (this.#host.takesFrames() ? action(headers, content) : undefined), refuse);
    };
  }
}
