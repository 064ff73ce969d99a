// Only `relay demo` hands out tokens. Anywhere else there are none, and a login cookie is used.

/** @returns {Promise<{user?: string, logins: Record<string, Record<string, string>>}>} */
export async function signIn() {
  const { user, tokens = {} } = await fetch("/demo/sign-in", { method: "POST" })
    .then((response) => response.json())
    .catch(() => ({}));
  const headers = ([tenant, token]) => [tenant, { Authorization: `Bearer ${token}` }];
  return { user, logins: Object.fromEntries(Object.entries(tokens).map(headers)) };
}
