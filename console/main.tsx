import "uplot/dist/uPlot.min.css";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pages.css";
import "./styles/messages.css";
import "./styles/admin.css";
import { render } from "preact";
import { LocationProvider } from "preact-iso";
import { followOtherTabs, resumeSession, user } from "./api.ts";
import { lostSince } from "./contact.ts";
import { Login, showProviderError } from "./pages/login.tsx";
import { finishAtProvider, isBackFromProvider } from "./provider-login.ts";
import { Shell } from "./shell.tsx";

function Console() {
  if (user.value === undefined)
    return (
      <p class="empty">{lostSince.value ? "The broker is not answering. The console keeps trying." : "Loading…"}</p>
    );
  return <LocationProvider>{user.value ? <Shell /> : <Login />}</LocationProvider>;
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || (event.target as Element).matches("input, textarea, select")) return;
  event.preventDefault();
  document.querySelector<HTMLElement>("[type=search]")?.focus();
});

followOtherTabs();
if (isBackFromProvider) {
  user.value = undefined;
  finishAtProvider().catch((error: Error) => {
    showProviderError(error);
    user.value = null;
  });
} else {
  void resumeSession();
}
render(<Console />, document.body);
