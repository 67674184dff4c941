"""Clients under load: `load.py URL COUNT` sends from COUNT threads, half of them streaming, until its input ends.

It then prints, as JSON, how many answers were whole and what went wrong with the rest.
"""

import json
import sys
import threading
import time
import urllib.request

url, done, outcomes = sys.argv[1], threading.Event(), []
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(stream):
    body = {"model": "chat", "messages": [{"role": "user", "content": "Take your time."}], "stream": stream}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with opener.open(request, timeout=60) as reply:
        text = reply.read().decode()
    whole = text.rstrip().endswith("[DONE]") if stream else json.loads(text)["choices"]
    return None if whole else "the stream was cut short"


def keep_asking(stream):
    while not done.is_set():
        try:
            outcomes.append(ask(stream))
        except Exception as error:
            outcomes.append(repr(error))
            time.sleep(0.1)


threads = [threading.Thread(target=keep_asking, args=[number % 2 == 0]) for number in range(int(sys.argv[2]))]
for thread in threads:
    thread.start()
sys.stdin.read()
done.set()
for thread in threads:
    thread.join()
print(json.dumps({"answered": outcomes.count(None), "failed": list(filter(None, outcomes))}))
