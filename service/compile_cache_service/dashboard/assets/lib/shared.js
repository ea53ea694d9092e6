// A value that any component may follow.

import { useLayoutEffect, useState } from "./html.js";

export function shared(value) {
  const followers = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const follower of followers) follower(value);
    },
    follow(follower) {
      followers.add(follower);
      follower(value);
    },
    use() {
      const [, follow] = useState(value);
      useLayoutEffect(() => {
        followers.add(follow);
        follow(value);
        return () => followers.delete(follow);
      }, []);
      return value;
    },
  };
}
