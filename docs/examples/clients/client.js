const { on } = require("node:events");
const { Client } = require("pg");

async function send(client, sensor, value) {
  await client.query("INSERT INTO readings VALUES ($1, $2)", [sensor, value]);
}

// Yields each alert after lastSeq once, in order and whole.
async function* follow(client, lastSeq) {
  async function* catchUp() {
    const sql = "SELECT message FROM stream.read('alerts', after => $1)";
    for (let page; (page = (await client.query(sql, [lastSeq])).rows).length > 0; ) {
      yield* page.map((row) => row.message);
      lastSeq = page.at(-1).message.seq;
    }
  }

  const notifications = on(client, "notification"); // queues them until they are asked for
  await client.query("LISTEN alerts"); // first, so that nothing falls between the two
  yield* catchUp();
  for await (const [{ payload }] of notifications) {
    const message = JSON.parse(payload);
    if (message.seq === lastSeq + 1 && "row" in message) {
      yield message;
      lastSeq += 1;
    } else if (message.seq > lastSeq) {
      yield* catchUp();
    }
  }
}

async function main(command, ...args) {
  const client = new Client();
  await client.connect();
  if (command === "send") {
    await send(client, args[0], args[1]);
  } else if (command === "follow") {
    for await (const alert of follow(client, Number(args[0]))) {
      console.log(alert.seq, JSON.stringify(alert.row));
    }
  } else {
    console.error("usage: client.js send SENSOR VALUE | client.js follow LAST_SEQ");
    process.exitCode = 1;
  }
  await client.end();
}

main(...process.argv.slice(2));
