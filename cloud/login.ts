export const signIn = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS";

/** A sentence to follow another program's error, if that is about the login. */
export function loginHint(error: string): string {
  return /invalid_grant|invalid_rapt|invalid authentication credentials/.test(error)
    ? `\nThe Google login has expired or been revoked. ${signIn}`
    : "";
}
