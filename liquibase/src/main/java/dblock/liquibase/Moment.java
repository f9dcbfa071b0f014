package dblock.liquibase;

import java.util.concurrent.TimeUnit;

/** A time on both clocks, since the steady one stands still while the machine is suspended. */
final class Moment {
  private final long nanos = System.nanoTime();
  private final long millis = System.currentTimeMillis();

  /** Never too little, as a holder needs it. */
  long millisAgo() {
    return Math.max(millisWatched(), System.currentTimeMillis() - millis);
  }

  /** Never too much, as a waiter needs it. */
  long millisWatched() {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - nanos);
  }
}
