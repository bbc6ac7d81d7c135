"""The part of Esplora's HTTP API that wallets use, over a node's RPC, with faults to order.

Paths, fields, order and page sizes are those of API.md in Blockstream/esplora.
"""

import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CONFIRMED_PAGE, MEMPOOL_LIMIT, BLOCKS_PAGE = 25, 50, 10
FEE_TARGETS = (2, 3, 4, 5, 6, 10, 20, 25, 144, 504, 1008)


class RpcError(Exception):
    pass


class EsploraAdapter:
    """`fee_rate` is its estimate. `tamper(path, body, answer)` may wrap each request: `answer()` gives
    the honest (status, value), and the result is sent in its place, or with None the line is dropped."""

    def __init__(self, rpc):
        self._rpc, self._lock = rpc, threading.RLock()
        self._blocks, self._transactions, self._heights, self._mempool = [], {}, {}, set()
        self._by_script = defaultdict(dict)
        self.reset()
        adapter = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                reply = adapter.tamper(self.path, body, lambda: adapter._answer(self.path, body))
                if reply is None:
                    self.close_connection = True
                    return
                data = (reply[1] if isinstance(reply[1], str) else json.dumps(reply[1])).encode()
                self.send_response(reply[0])
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_port}/api"

    def reset(self):
        self.fee_rate = 2.0
        #: The most on a history's first page. mempool's fork of the server stops at 25.
        self.first_page = MEMPOOL_LIMIT + CONFIRMED_PAGE
        self.tamper = lambda _path, _body, answer: answer()

    def received(self, script):
        with self._lock:
            self._catch_up()
            return [
                output["value"]
                for txid in self._by_script[sha256(script).hexdigest()]
                for output in self._transactions[txid]["vout"]
                if txid in self._heights and output["scriptpubkey"] == script.hex()
            ]

    def _catch_up(self):
        # The mempool is read first, so that a transaction that is mined meanwhile is in one or the other.
        mempool, tip = self._rpc("getrawmempool"), self._rpc("getbestblockhash")
        new = []
        while tip and not (self._blocks and tip == self._blocks[-1]["hash"]):
            block = self._rpc("getblock", tip, 2)
            while len(self._blocks) > block["height"]:
                for undone in self._blocks.pop()["tx"]:
                    del self._heights[undone["txid"]]
            new.append(block)
            tip = block.get("previousblockhash")
        for block in reversed(new):
            self._blocks.append(block)
            for transaction in block["tx"]:
                self._index(transaction)
                self._heights[transaction["txid"]] = block["height"]
        self._mempool = {txid for txid in mempool if self._learn(txid)} - self._heights.keys()

    def _learn(self, txid):
        with suppress(RpcError):  # It has just been replaced.
            if txid not in self._transactions:
                self._index(self._rpc("getrawtransaction", txid, True))
        return self._transactions.get(txid)

    def _index(self, raw):
        inputs = [
            {
                "txid": spend.get("txid", "0" * 64),
                "vout": spend.get("vout", 0xFFFFFFFF),
                "is_coinbase": "coinbase" in spend,
                "scriptsig": spend.get("coinbase") or spend["scriptSig"]["hex"],
                "sequence": spend["sequence"],
                "witness": spend.get("txinwitness", []),
                "prevout": None if "coinbase" in spend else self._output(spend["txid"], spend["vout"]),
            }
            for spend in raw["vin"]
        ]
        outputs = [
            {"scriptpubkey": output["scriptPubKey"]["hex"], "value": int(output["value"] * 10**8)}
            for output in raw["vout"]
        ]
        spent = [spend["prevout"] for spend in inputs if spend["prevout"]]
        fee = max(0, sum(coin["value"] for coin in spent) - sum(coin["value"] for coin in outputs))
        fields = {name: raw[name] for name in ("txid", "version", "locktime", "size", "weight")}
        self._transactions[raw["txid"]] = fields | {"vin": inputs, "vout": outputs, "fee": fee}
        for coin in (*spent, *outputs):
            self._by_script[sha256(bytes.fromhex(coin["scriptpubkey"])).hexdigest()][raw["txid"]] = None

    def _output(self, txid, vout):
        self._transactions.get(txid) or self._index(self._rpc("getrawtransaction", txid, True))
        return self._transactions[txid]["vout"][vout]

    def _transaction(self, txid):
        status = {"confirmed": txid in self._heights}
        if status["confirmed"]:
            block = self._blocks[self._heights[txid]]
            status |= {
                "block_height": block["height"],
                "block_hash": block["hash"],
                "block_time": block["time"],
            }
        return self._transactions[txid] | {"status": status}

    def _history(self, script_hash, part, after):
        touching = list(self._by_script[script_hash])[::-1]
        confirmed = sorted((t for t in touching if t in self._heights), key=lambda t: -self._heights[t])
        waiting = [txid for txid in touching if txid in self._mempool][:MEMPOOL_LIMIT]
        start = confirmed.index(after) + 1 if after in confirmed else len(confirmed) if after else 0
        confirmed = confirmed[start : start + CONFIRMED_PAGE]
        pages = {"chain": confirmed, "mempool": waiting, None: [*waiting, *confirmed][: self.first_page]}
        return [self._transaction(txid) for txid in pages[part]]

    def _block(self, block):
        same = ("height", "version", "nonce", "size", "weight")
        return {name: block[name] for name in same} | {
            "id": block["hash"],
            "timestamp": block["time"],
            "mediantime": block["mediantime"],
            "difficulty": float(block["difficulty"]),
            "bits": int(block["bits"], 16),
            "merkle_root": block["merkleroot"],
            "tx_count": len(block["tx"]),
            "previousblockhash": block.get("previousblockhash"),
        }

    def _merkle_proof(self, txid):
        ids = [transaction["txid"] for transaction in self._blocks[self._heights[txid]]["tx"]]
        level, position, branch = [bytes.fromhex(one)[::-1] for one in ids], ids.index(txid), []
        while len(level) > 1:
            level += level[-1:] * (len(level) % 2)
            branch.append(level[(position >> len(branch)) ^ 1][::-1].hex())
            pairs = zip(level[::2], level[1::2], strict=True)
            level = [sha256(sha256(left + right).digest()).digest() for left, right in pairs]
        return {"block_height": self._heights[txid], "merkle": branch, "pos": position}

    def _answer(self, path, body):
        if path == "/api/tx":
            try:
                return 200, self._rpc("sendrawtransaction", body)
            except RpcError as error:
                return 400, f"sendrawtransaction RPC error: {json.dumps(error.args[0])}"
        if path == "/api/fee-estimates":
            return 200, dict.fromkeys(FEE_TARGETS, self.fee_rate) if self.fee_rate else {}
        with self._lock:
            self._catch_up()
            return self._look_up(path)

    def _look_up(self, path):
        tip = len(self._blocks) - 1
        if path == "/api/blocks/tip/height":
            return 200, tip
        if (match := re.fullmatch(r"/api/block-height/(\d+)", path)) and int(match[1]) <= tip:
            return 200, self._blocks[int(match[1])]["hash"]
        if (match := re.fullmatch(r"/api/blocks(?:/(\d+))?", path)) and (top := int(match[1] or tip)) <= tip:
            return 200, [self._block(block) for block in self._blocks[top::-1][:BLOCKS_PAGE]]
        if match := re.fullmatch(r"/api/scripthash/(\w{64})/txs(?:/(chain|mempool)(?:/(\w{64}))?)?", path):
            return 200, self._history(*match.groups())
        if match := re.fullmatch(r"/api/tx/(\w{64})(/merkle-proof)?", path):
            if match[1] in self._heights or (match[1] in self._mempool and not match[2]):
                return 200, (self._merkle_proof if match[2] else self._transaction)(match[1])
            return 404, "Transaction not found"
        return 404, "not found"
