import { hasSessionEnded, logIn } from "../api.ts";
import icon from "../icon.svg";
import { useSubmit } from "../parts/dialog.tsx";
import { Field } from "../parts/fields.tsx";
import { Problem } from "../parts/page.tsx";

const ADVICE: Record<string, string> = {
  "Login failed":
    "Login failed. Check the name and the password. The user guest works only on the broker's own machine.",
  "Not management user": "This user has no tag that allows the console. Ask an administrator for the management tag.",
};

export function Login() {
  const { isBusy, error, onSubmit } = useSubmit((entries) => logIn(entries.text("name"), entries.text("password")));
  return (
    <form class="card login" onSubmit={onSubmit}>
      <h1 class="brand">
        <img src={icon} alt="" />
        Leveret
      </h1>
      {hasSessionEnded.value && <p class="quiet">Your session has ended. Log in to go on.</p>}
      <Field label="User" name="name" autocomplete="username" required />
      <Field label="Password" name="password" type="password" autocomplete="current-password" required />
      {error && <Problem>{ADVICE[error] ?? error}</Problem>}
      <button class="primary" disabled={isBusy}>
        Log in
      </button>
    </form>
  );
}
