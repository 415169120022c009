export const signIn = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS";

/** Pulumi's provider and we take a path there too, so nothing else gives the cause away. */
export function stateLoginMistake(): string | undefined {
  const key = process.env.GOOGLE_CREDENTIALS?.trimStart();
  // The value is never shown, since it may be a key that is only malformed.
  return key && !key.startsWith("{")
    ? "GOOGLE_CREDENTIALS is not JSON, and Pulumi takes no path there for a state in gs://. Unset it, and put the key file's path in GOOGLE_APPLICATION_CREDENTIALS."
    : undefined;
}

/** A sentence to follow another program's error, if that is about the login. */
export function loginHint(error: string): string {
  const mistake = error.includes("$GOOGLE_CREDENTIALS") && stateLoginMistake();
  if (mistake) return `\n${mistake}`;
  return /invalid_grant|invalid_rapt|invalid authentication credentials/.test(error)
    ? `\nThe Google login has expired or been revoked. ${signIn}`
    : "";
}
