// The entry point: signs in, and shows the console until the token is rejected.

import { apiEvents } from "./api.js";
import { showLayout } from "./layout.js";
import { signIn, signOut } from "./signin.js";
import { applyTheme } from "./theme.js";

applyTheme();

// A link that is opened in a tab which already shows the console changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());

const session = await signIn();

// A page reload discards all state of the previous session.
apiEvents.addEventListener("unauthorized", () => location.reload());
showLayout(session, signOut);
