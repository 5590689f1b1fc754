import org.springframework.amqp.core.*;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.adapter.MessageListenerAdapter;

/** Takes the caller's broker and the listener's, and prints one line for each way to ask. */
public class SpringRPC {
    public static class Prices {
        public String handleMessage(String item) {
            return item + " costs 49";
        }
    }

    static volatile MessageProperties seen;

    public static void main(String[] args) {
        var callers = new CachingConnectionFactory(java.net.URI.create(args[0]));
        var listener = new SimpleMessageListenerContainer(new CachingConnectionFactory(java.net.URI.create(args[1])));
        listener.setQueueNames("work");
        listener.setMessageListener(new MessageListenerAdapter(new Prices()));
        listener.setAfterReceivePostProcessors(request -> {
            seen = request.getMessageProperties();
            return request;
        });
        listener.start();

        var admin = new RabbitAdmin(callers);
        var exchange = new DirectExchange("answers");
        var bound = new Queue("bound");
        admin.declareQueue(new Queue("fixed"));
        admin.declareQueue(bound);
        admin.declareExchange(exchange);
        admin.declareBinding(BindingBuilder.bind(bound).to(exchange).with("prices"));

        try {
            ask("direct", new RabbitTemplate(callers));
            ask("fixed", withReplies(callers, "fixed", "fixed"));
            ask("exchange", withReplies(callers, "answers/prices", "bound"));
            var temporary = new RabbitTemplate(callers);
            temporary.setUseTemporaryReplyQueues(true);
            ask("temporary", temporary);
        } catch (RuntimeException e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static RabbitTemplate withReplies(CachingConnectionFactory callers, String address, String queue) {
        var template = new RabbitTemplate(callers);
        template.setReplyAddress(address);
        var container = new SimpleMessageListenerContainer(callers);
        container.setQueueNames(queue);
        container.setMessageListener(template);
        container.start();
        return template;
    }

    static void ask(String way, RabbitTemplate template) {
        template.setReplyTimeout(60_000); // the default of 5 s is too short for a busy test machine
        for (var item : new String[] {"lamp", "desk"}) {
            var request = MessageBuilder.withBody(item.getBytes()).setContentType("text/plain").setMessageId(way + "-" + item).build();
            var reply = template.sendAndReceive("work", request);
            if (reply == null) {
                throw new IllegalStateException("no reply for " + way);
            }
            System.out.println(seen.getMessageId() + ": " + new String(reply.getBody()));
        }
    }
}
