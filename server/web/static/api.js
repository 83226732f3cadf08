// The calls of client.proto, as JSON.

// A browser keeps this storage apart for each port, which it does not do with cookies.
const given = new URLSearchParams(location.search).get("token");
if (given) localStorage.token = given;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function fetchAs(form, path) {
  const unanswered = () => {
    throw new Refusal(0, "The server does not answer. This page keeps trying.");
  };
  const headers = { Authorization: `Bearer ${localStorage.token}` };
  const response = await fetch(path, { headers }).catch(unanswered);
  if (!response.ok) throw new Refusal(response.status, await response.text().catch(unanswered));
  return response[form]().catch(unanswered);
}

export const fetchText = (path) => fetchAs("text", path);
export const fetchBlob = (path) => fetchAs("blob", path);

export async function call(name, request = {}) {
  return JSON.parse(
    await fetchText(`api/${name}?request=${encodeURIComponent(JSON.stringify(request))}`),
  );
}

// Gives {missing: why} in place of what is merely not there yet.
export async function callIfReady(name, request) {
  try {
    return await call(name, request);
  } catch (error) {
    if (error.status === 409) return { missing: error.message };
    throw error;
  }
}
