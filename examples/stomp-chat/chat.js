import { connect } from "leveret/stomp";

const destination = "/topic/chat";
const form = document.querySelector("form");
const show = (text) => (document.querySelector("[role=status]").textContent = text);
const showError = (error) => show(error.message);

const address = await (await fetch("/broker")).text();
const client = await connect(address, { onStateChange: show, onError: showError });

await client.subscribe({ destination }, ({ content }) => {
  const item = document.createElement("li");
  item.textContent = content.text();
  document.querySelector("ul").append(item);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  client.send({ destination }, form.elements.text.value).catch(showError);
  form.reset();
});
form.querySelector("button").disabled = false;
