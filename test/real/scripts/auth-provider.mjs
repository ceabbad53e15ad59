export const redirectUrl = "http://127.0.0.1/callback";

// createAuthProvider returns an in-memory OAuthClientProvider. Without clientId, the client registers itself.
export function createAuthProvider(redirectToAuthorization, clientId) {
  const saved = { client: clientId ? { client_id: clientId } : undefined };
  return {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => saved.client,
    saveClientInformation: (client) => (saved.client = client),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => (saved.tokens = tokens),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: (verifier) => (saved.verifier = verifier),
    redirectToAuthorization,
  };
}
