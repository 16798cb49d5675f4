"""A script that limits its steps with alarms, and never cancels its watchdog."""

import signal
import time

INPUTS = ["stuck", "quick"]
IS_A_SCRIPT = True
MAY_NOT_BE = ["moved"]


class TooSlow(Exception):
    pass


def give_up(number, _frame):
    raise TooSlow(signal.Signals(number))


def run(step):
    handlers = [signal.signal(each, give_up) for each in (signal.SIGALRM, signal.SIGTERM)]
    earlier_alarm_s = signal.alarm(3600)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    print([each == signal.SIG_DFL for each in handlers], earlier_alarm_s > 0, blocked)
    if step == "stuck":
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(3600)
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGPIPE)
