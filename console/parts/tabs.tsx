import type { ComponentChildren } from "preact";
import type { Named } from "../../src/gateways/http/answers.ts";
import { href, useQuery } from "./links.tsx";

/** The views of one item, by title. The address names the one that is shown, unless it is the first. */
export function Tabs({ page, vhost, name, of }: Named & { page: string; of: Record<string, ComponentChildren> }) {
  const [{ tab }] = useQuery();
  const titles = Object.keys(of).filter((title) => of[title]);
  const current = titles.find((title) => title.toLowerCase() === tab) ?? titles[0]!;
  return (
    <>
      <div class="tabs">
        {titles.map((title, index) => (
          <a
            href={href(page, { vhost, name, tab: index === 0 ? undefined : title.toLowerCase() })}
            aria-current={title === current || undefined}
          >
            {title}
          </a>
        ))}
      </div>
      {of[current]}
    </>
  );
}
