package dblock.liquibase;

import java.sql.SQLException;

/** Shows that the holder lives while its migration is busy. */
final class Heartbeat {
  /** The server refuses the beat, but has heard it. */
  private static final String IN_FAILED_TRANSACTION = "25P02";

  private Moment last = new Moment();
  private boolean isStopped;

  void start(Sql.Task beat, long rateMillis) {
    postpone();
    Thread thread = new Thread(() -> run(beat, rateMillis), "dblock-heartbeat");
    thread.setDaemon(true);
    thread.start();
  }

  /** Starts the pause before the next beat anew. */
  synchronized void postpone() {
    last = new Moment();
  }

  /** Waits for a beat in flight, so that none reaches the connection's next borrower. */
  synchronized void stop() {
    isStopped = true;
    notifyAll();
  }

  private synchronized void run(Sql.Task beat, long rateMillis) {
    try {
      while (!isStopped) {
        long pause = rateMillis - last.millisAgo();
        if (pause > 0) {
          wait(pause);
        } else {
          beat(beat);
          postpone();
        }
      }
    } catch (InterruptedException e) {
      Log.warn("the heartbeat was interrupted, and has stopped");
    }
  }

  private void beat(Sql.Task beat) {
    try {
      beat.run();
    } catch (SQLException e) {
      if (!IN_FAILED_TRANSACTION.equals(e.getSQLState())) {
        Log.warn("a heartbeat has failed: " + e.getMessage());
      }
      isStopped = Sql.CLOSED.equals(e.getSQLState());
    }
  }
}
