"""Healthy text, and failures of each kind, for scripted upstreams."""

import random

GOOD = (
    "The harbour lies behind two stone piers, which were built after the storm of 1887 took the old wooden ones. "
    "Fishing boats still use the inner basin, while the outer one belongs to the ferries and a handful of yachts. "
    "At low tide you can walk out to the beacon, though the last stretch is slippery with weed. "
    "The market hall opens at five, and most of the catch has been sold before the town has had its breakfast. "
    "Visitors usually come for the regatta in August, when every room along the quay is booked months ahead."
)
REST = " In winter it is far quieter, and the only sound on the water is the bell of the channel buoy."
THOUGHT = (
    "The config says three retries, yet the log shows nine attempts. There are three mirror hosts, so the budget "
    "may be counted for each host. The pool has a setting of its own, and I do not know yet which of them wins."
)
ANSWER = "Each of the three mirrors gets its own three retries, which makes nine attempts."
CYCLE = " And then the boats come home again to the harbour wall."
LOOP = CYCLE * 400
TWO_LINES = (
    "\nWait, let me look at the changelog again: it says that the budget applies per host, so the pool decides."
    "\nHmm, let me check the changelog again: it says that the budget applies per host, so the pool decides."
)
CHINESE = (
    "这个错误的原因是连接池在关闭之前没有等待正在进行的请求。当服务收到终止信号时，主线程立刻释放了所有连接，"
    "而后台任务仍然持有其中一个，于是下一次写入就会失败。修复的方法是先停止接收新的请求，再等待已有的任务结束，"
    "最后才关闭连接池。下面我会说明每一步需要修改哪些文件，以及怎样用测试确认问题已经解决。"
)
_PIECES = [
    "ность",
    "ición",
    "然后",
    "ización",
    "ovat",
    "했다",
    "ktion",
    "ائية",
    "GetValue",
    "的な",
    "ург",
    "_idx",
    "ться",
    "ผู้",
    "ęcie",
    "数据",
    "();}",
    "ligen",
    "ありが",
    "ΕΙ",
    "Mgr",
    "ción",
    "ках",
    "ำหรับ",
    "습니",
    "ierten",
    "系统",
    "्रिया",
    "zych",
    ".setText",
    "ności",
    "ーション",
    "ları",
    "ствен",
    "_ptr",
    "ểm",
    "进行",
    "ываем",
    "atég",
    "ול",
    "문제",
]


def salad(length=12_000, seed=1):
    rng = random.Random(seed)
    return "".join(rng.choice(("", "", " ")) + rng.choice(_PIECES) for _ in range(length // 4))
