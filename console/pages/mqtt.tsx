import { href, useQuery } from "../parts/links.tsx";
import { PageLayout } from "../parts/page.tsx";
import { vhostNames, VhostPicker } from "../parts/vhost.tsx";
import { RetainedMessages } from "./mqtt-retained.tsx";
import { MqttSessions } from "./mqtt-sessions.tsx";

export function MqttPage() {
  const [{ vhost = vhostNames.value[0] ?? "/", tab }] = useQuery();
  const isRetained = tab === "retained";
  return (
    <PageLayout title="MQTT" actions={<VhostPicker only={vhost} />}>
      <div class="tabs">
        <a href={href("mqtt", { vhost })} aria-current={!isRetained || undefined}>
          Sessions
        </a>
        <a href={href("mqtt", { vhost, tab: "retained" })} aria-current={isRetained || undefined}>
          Retained messages
        </a>
      </div>
      {isRetained ? <RetainedMessages vhost={vhost} /> : <MqttSessions vhost={vhost} />}
    </PageLayout>
  );
}
