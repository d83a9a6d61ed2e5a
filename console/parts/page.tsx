import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { ApiError } from "../api.ts";
import type { Live } from "../live.ts";

interface Titled {
  title: string;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export function PageLayout({ title, about, actions, children }: Titled & { about?: ComponentChildren }) {
  useEffect(() => {
    document.title = `${title} · Leveret`;
  }, [title]);
  return (
    <>
      <header class="heading">
        <div>
          <h1>{title}</h1>
          {about && <p class="quiet">{about}</p>}
        </div>
        <div class="actions">{actions}</div>
      </header>
      {children}
    </>
  );
}

export function Section({ title, actions, children }: Titled) {
  return (
    <section aria-label={title}>
      <header class="heading">
        <h2>{title}</h2>
        <div class="actions">{actions}</div>
      </header>
      {children}
    </section>
  );
}

export function Problem({ children }: { children: ComponentChildren }) {
  return (
    <p class="problem" role="alert">
      {children}
    </p>
  );
}

export function Loaded<Data>({ live, children }: { live: Live<Data>; children: (data: Data) => ComponentChildren }) {
  const { data, error } = live;
  const status = error instanceof ApiError ? error.status : undefined;
  if (status === 404) return <Problem>This does not exist, or no longer does. Choose another from its list.</Problem>;
  if (status === 401) return <Problem>{error!.message}. Ask an administrator for the tag or permission.</Problem>;
  if (data === undefined) return error ? <Problem>{error.message}</Problem> : <p class="empty">Loading…</p>;
  return (
    <>
      {error && status !== 0 && <Problem>{error.message} What is shown may be out of date.</Problem>}
      {children(data)}
    </>
  );
}

export function Figures({ of }: { of: Record<string, ComponentChildren> }) {
  return (
    <dl class="figures">
      {Object.entries(of).map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Facts({ of }: { of: readonly (readonly [string, ComponentChildren])[] }) {
  return (
    <dl class="facts">
      {of.map(([label, value]) => (
        <>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </>
      ))}
    </dl>
  );
}

export function Badge({ tone, children }: { tone?: "good" | "warning" | "bad"; children: ComponentChildren }) {
  return <span class={`badge ${tone ?? ""}`}>{children}</span>;
}
