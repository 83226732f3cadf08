// The calls of client.proto, as JSON.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function fetchText(path) {
  const unanswered = () => {
    throw new Refusal(0, "The server does not answer. This page keeps trying.");
  };
  const response = await fetch(path).catch(unanswered);
  const text = await response.text().catch(unanswered);
  if (!response.ok) throw new Refusal(response.status, text);
  return text;
}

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
